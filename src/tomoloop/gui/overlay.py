"""A network's output for one tomogram, as far as it is known."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tomoloop.geometry import Region, Shape
from tomoloop.io.arrays import Computed, Voxels


class Overlay(Computed):
    """A finished result if there is one, with previews on top."""

    def __init__(
        self, shape: Shape, result: Voxels | None, dtype: DTypeLike = np.uint8, unknown: float = 0
    ) -> None:
        super().__init__(shape, dtype, self._read)
        self.result, self.unknown = result, unknown
        self.previews: dict[Region, NDArray[Any]] = {}
        self.kept: Voxels | None = None
        """Which voxels belong to objects that are large enough."""

    def add(self, start: Shape, values: NDArray[Any]) -> None:
        region = Region.of(values.shape, start)
        self.previews.pop(region, None)
        self.previews[region] = values

    def forget_outside(self, region: Region) -> None:
        """Those previews would come from ever older weights."""
        self.previews = {r: v for r, v in self.previews.items() if (r & region).size}

    def covers(self, region: Region) -> bool:
        known = np.full(region.shape, self.result is not None)
        for part in self.previews:
            if (part & region).size:
                known[(part & region).within(region).index] = True
        return bool(known.all())

    def _read(self, region: Region) -> NDArray[Any]:
        values = np.full(region.shape, self.unknown, self.dtype)
        if self.result is not None:
            values[:] = self.result[region.index]
        if self.kept is not None:
            values *= self.kept[region.index]
        for part, preview in list(self.previews.items()):
            if (shared := part & region).size:
                values[shared.within(region).index] = preview[shared.within(part).index]
        return values
