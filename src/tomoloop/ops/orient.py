"""The 16 ways to flip and turn a volume that keep z as z, and so keep the beam's direction."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tomoloop.geometry import Region, Shape
from tomoloop.ops.transfer import sent_to

Z, Y, X = -3, -2, -1


@dataclass(frozen=True)
class Orientation:
    """Reverse the axes in `flips`, then exchange y and x if `swap`."""

    flips: tuple[int, ...] = ()
    swap: bool = False

    def apply(self, values: Tensor) -> Tensor:
        values = values.flip(self.flips) if self.flips else values
        return values.transpose(Y, X) if self.swap else values

    def undo(self, values: Tensor) -> Tensor:
        values = values.transpose(Y, X) if self.swap else values
        return values.flip(self.flips) if self.flips else values

    def move(self, region: Region, shape: Shape) -> Region:
        """Where a region of a volume of `shape` lies after `apply`."""
        start, stop = list(region.start), list(region.stop)
        for axis in self.flips:
            start[axis], stop[axis] = shape[axis] - stop[axis], shape[axis] - start[axis]
        order = (Z, X, Y) if self.swap else (Z, Y, X)
        return Region.between((start[a] for a in order), (stop[a] for a in order))


def mirrored(values: Tensor, inside: Region, outer: Region) -> Tensor:
    """Extend the `values` of the region `inside` to `outer`, by any distance and on any device."""
    for axis in (Z, Y, X):
        margins = inside.start[axis] - outer.start[axis], outer.stop[axis] - inside.stop[axis]
        if any(margins):
            sources = np.pad(np.arange(values.shape[axis]), margins, "reflect")
            values = values.index_select(axis, sent_to(values.device, sources))
    return values


# Test-time augmentation takes the first few, which are in easymode's order.
ORIENTATIONS = tuple(
    Orientation(flips, swap)
    for swap in (False, True)
    for flips in ((), (Z, Y, X), (Y, X), (Z,), (X,), (Z, Y), (Y,), (Z, X))
)
IN_PLANE = tuple(turn for turn in ORIENTATIONS if Z not in turn.flips)
# With the tilt axis along y, these leave even an asymmetric wedge as it is.
KEEPING_THE_WEDGE = tuple(Orientation(flips) for flips in ((), (Z, Y, X), (Y,), (Z, X)))
