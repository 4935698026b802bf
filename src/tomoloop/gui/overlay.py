"""One feature's probability in one tomogram, as far as it is known."""

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Region, Shape
from tomoloop.io.arrays import Computed, Voxels


class Overlay(Computed):
    """A finished result if there is one, with previews on top. Values are probability x 127."""

    def __init__(self, shape: Shape, result: Voxels | None) -> None:
        super().__init__(shape, np.uint8, self._read)
        self.result = result
        self.previews: dict[Region, NDArray[np.uint8]] = {}
        self.kept: Voxels | None = None
        """Which voxels belong to objects that are large enough."""

    def covers(self, region: Region) -> bool:
        known = np.full(region.shape, self.result is not None)
        for part in self.previews:
            if (part & region).size:
                known[(part & region).within(region).index] = True
        return bool(known.all())

    def _read(self, region: Region) -> NDArray[np.uint8]:
        values = np.zeros(region.shape, np.uint8)
        if self.result is not None:
            values[:] = self.result[region.index]
        if self.kept is not None:
            values *= self.kept[region.index]
        for part, preview in list(self.previews.items()):
            if (shared := part & region).size:
                values[shared.within(region).index] = preview[shared.within(part).index]
        return values
