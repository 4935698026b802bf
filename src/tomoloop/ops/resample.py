"""Resampling of any part of a volume, with the values that resampling all of it would give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from tomoloop.geometry import Region, Shape, Vector, as_shape

# Headers round voxel sizes, and a network does not notice so small a change of scale.
SAME_SCALE = 0.01
BAND = 16  # rows of a matrix that are applied together

# The splines are scikit-image's `resize` of orders 1 and 3, which easymode's models were made with.
Kernel = Literal["linear", "cubic", "linear spline", "cubic spline"]
Reader = Callable[[Region], Tensor]


def resampled_shape(
    shape: Shape, voxel_size: Vector | None, target: Vector | None, tolerance: float = SAME_SCALE
) -> Shape:
    if voxel_size is None or target is None:
        return shape
    ratios = np.divide(voxel_size, target)
    ratios[(np.abs(ratios - 1) <= tolerance) | np.equal(shape, 1)] = 1
    return as_shape(np.maximum(1, np.round(ratios * shape)))


@dataclass(frozen=True)
class Resampler:
    """Maps a grid onto another with the same outer faces, so nothing shifts. It anti-aliases."""

    source: Shape
    target: Shape
    kernel: Kernel = "linear"

    def needed(self, region: Region) -> Region:
        """The source voxels that a region of the target depends on."""
        spans = [self._weights(axis, region)[0] for axis in range(3)]
        return Region.between((span.start for span in spans), (span.stop for span in spans))

    def read(self, read_source: Reader, region: Region) -> Tensor:
        """A region of the target as (channels, z, y, x). The source is read in slabs."""
        if self.source == self.target:
            return read_source(region)
        along_z, along_y, along_x = (_bands(self._weights(axis, region)[1]) for axis in range(3))
        slabs = [
            _mix(_mix(read_source(slab), along_x, 3), along_y, 2)
            for slab in self.needed(region).slabs()
        ]
        return _mix(torch.cat(slabs, dim=1) if slabs[1:] else slabs[0], along_z, 1)

    def _weights(self, axis: int, region: Region) -> tuple[range, Tensor | None]:
        """The source indices along one axis, and the (target, source) matrix that mixes them."""
        wanted = range(region.start[axis], region.stop[axis])
        if self.source[axis] == self.target[axis]:
            return wanted, None
        if "spline" in self.kernel:
            rows = _spline_matrix(
                self.source[axis], self.target[axis], 3 if "cubic" in self.kernel else 1
            )[wanted.start : wanted.stop]
            first, last = np.flatnonzero(rows.any(0))[[0, -1]]
            return range(first, last + 1), torch.from_numpy(rows[:, first : last + 1].copy())
        step = self.source[axis] / self.target[axis]
        width = max(step, 1)
        reach = width * (2 if self.kernel == "cubic" else 1)
        centres = (np.array(wanted) + 0.5) * step - 0.5
        first = max(0, int(np.floor(centres[0] - reach)) + 1)
        used = range(first, min(self.source[axis], int(np.ceil(centres[-1] + reach))))
        distance = np.abs(np.array(used) - centres[:, None]) / width
        weights = _catmull_rom(distance) if self.kernel == "cubic" else np.maximum(0, 1 - distance)
        return used, torch.from_numpy((weights / weights.sum(1, keepdims=True)).astype(np.float32))


def _bands(weights: Tensor | None) -> list[tuple[int, Tensor]]:
    """Runs of rows without the zeros beside them, each with its first column."""
    bands = []
    for rows in () if weights is None else weights.split(BAND):
        first, last = rows.any(0).nonzero()[[0, -1], 0].tolist()
        bands.append((first, rows[:, first : last + 1].contiguous()))
    return bands


def _mix(values: Tensor, bands: list[tuple[int, Tensor]], axis: int) -> Tensor:
    if not bands:
        return values
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    lines = values.reshape(before.numel(), -1, after.numel())
    result = values.new_empty(len(lines), sum(len(rows) for _, rows in bands), after.numel())
    for place, (first, rows) in zip(result.split(BAND, 1), bands, strict=True):
        part, rows = lines[:, first : first + rows.shape[1]], rows.to(values)
        if after.numel() == 1:
            torch.mm(part[..., 0], rows.T, out=place[..., 0])
        else:
            torch.bmm(rows.expand(len(part), -1, -1), part, out=place)
    return result.view(*before, -1, *after)


@lru_cache(8)
def _spline_matrix(source: int, target: int, order: int) -> NDArray[np.float32]:
    rows = np.eye(source)
    if source > target:
        rows = ndimage.gaussian_filter1d(rows, (source / target - 1) / 2, axis=0, mode="mirror")
    at = [(np.arange(target) + 0.5) * source / target - 0.5]
    matrix = np.stack(
        [ndimage.map_coordinates(column, at, order=order, mode="mirror") for column in rows.T], 1
    )
    return np.where(np.abs(matrix) > 1e-6, matrix, 0).astype(np.float32)


def _catmull_rom(d: NDArray[np.float64]) -> NDArray[np.float64]:
    near, far = (1.5 * d - 2.5) * d**2 + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2
    return np.where(d < 1, near, np.where(d < 2, far, 0))
