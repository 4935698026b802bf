"""Blocks of voxels on a (z, y, x) grid."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shape = tuple[int, int, int]
Vector = tuple[float, float, float]


def as_shape(values: Iterable[Any]) -> Shape:
    z, y, x = (int(value) for value in values)
    return z, y, x


def as_vector(values: Iterable[Any]) -> Vector:
    z, y, x = (float(value) for value in values)
    return z, y, x


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(str(n) for n in shape)


@dataclass(frozen=True)
class Region:
    """The voxels from `start` up to, but not including, `stop`. It may reach outside a volume."""

    start: Shape
    stop: Shape

    @classmethod
    def between(cls, start: Iterable[Any], stop: Iterable[Any]) -> Self:
        return cls(as_shape(start), as_shape(stop))

    @classmethod
    def of(cls, shape: Sequence[int], start: ArrayLike = (0, 0, 0)) -> Self:
        return cls.between(np.asarray(start), np.add(start, shape))

    @classmethod
    def around(cls, centre: ArrayLike, shape: Shape) -> Self:
        """The region whose voxel `shape // 2` is the one nearest to `centre`."""
        return cls.of(shape, np.floor(np.add(centre, 0.5)) - np.floor_divide(shape, 2))

    @property
    def shape(self) -> Shape:
        return as_shape(max(b - a, 0) for a, b in zip(self.start, self.stop, strict=True))

    @property
    def size(self) -> int:
        z, y, x = self.shape
        return z * y * x

    @property
    def index(self) -> tuple[Any, ...]:
        """Selects the region from the last three axes of an array."""
        return (..., *(slice(a, max(a, b)) for a, b in zip(self.start, self.stop, strict=True)))

    def __and__(self, other: "Region") -> "Region":
        return Region.between(map(max, self.start, other.start), map(min, self.stop, other.stop))

    def __or__(self, other: "Region") -> "Region":
        """The smallest region that holds both."""
        return Region.between(map(min, self.start, other.start), map(max, self.stop, other.stop))

    def within(self, outer: "Region") -> "Region":
        """The same voxels, counted from the first corner of `outer`."""
        return Region.of(self.shape, np.subtract(self.start, outer.start))

    def moved_into(self, shape: Shape) -> "Region":
        """Shifted to lie inside a volume or, along an axis where that is too short, around it."""
        room = np.subtract(shape, self.shape)
        return Region.of(self.shape, np.clip(self.start, np.minimum(room, 0), np.maximum(room, 0)))

    def grown(self, margin: ArrayLike) -> "Region":
        return Region.between(np.subtract(self.start, margin), np.add(self.stop, margin))

    def coarsened(self, step: Shape) -> "Region":
        """The cells that it touches on a grid that is `step` times coarser."""
        return Region.between(
            np.floor_divide(self.start, step), np.ceil(np.divide(self.stop, step))
        )

    def scaled(self, factor: ArrayLike) -> "Region":
        """The voxels that it touches on a grid that is `factor` times finer."""
        return Region.between(
            np.floor(np.multiply(self.start, factor) + 1e-6),
            np.ceil(np.multiply(self.stop, factor) - 1e-6),
        )

    def aligned(self, step: Shape) -> "Region":
        return self.coarsened(step).scaled(step)

    def tiles(self, size: Shape) -> list["Region"]:
        """Those at the far faces may be smaller."""
        corners = itertools.product(*map(range, self.start, self.stop, size))
        return [Region.of(size, corner) & self for corner in corners]

    def slabs(self, voxels: int = 2**22) -> list["Region"]:
        """Runs of whole slices, of about `voxels` each, for working in bounded memory."""
        (first, *corner), (last, *far) = self.start, self.stop
        depth = max(1, voxels // max(1, self.shape[1] * self.shape[2]))
        return [
            Region.between((z, *corner), (min(z + depth, last), *far))
            for z in range(first, last, depth)
        ]

    def pad(self, values: NDArray[Any], outer: "Region", fill: float | None = None) -> NDArray[Any]:
        """Extend this region's `values` to `outer`, with `fill` or else by mirroring."""
        if self == outer:
            return values
        before, after = np.subtract(self.start, outer.start), np.subtract(outer.stop, self.stop)
        widths = [(0, 0)] * (values.ndim - 3) + list(zip(before, after, strict=True))
        if fill is None:
            return np.pad(values, widths, mode="reflect")
        return np.pad(values, widths, constant_values=fill)
