"""Arrays whose values are made only when they are sliced."""

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from tomoloop.geometry import Region, Shape, as_shape


class Voxels(Protocol):
    """An array, or anything that can be sliced like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, index: Any) -> Any: ...


class Lazy:
    """Enough of an array for numpy and napari."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.ndim, self.size = len(shape), math.prod(shape)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        raise NotImplementedError

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self[...], dtype)

    def __deepcopy__(self, memo: object) -> NDArray[Any]:
        """Its present values, which is what duplicating a layer should give."""
        return np.array(self)


class Converted(Lazy):
    """Another array's values, passed through `convert` voxel by voxel."""

    def __init__(
        self, stored: Voxels, dtype: DTypeLike, convert: Callable[[Any], Any] = np.asarray
    ) -> None:
        super().__init__(stored.shape, dtype)
        self.stored, self.convert = stored, convert

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.asarray(self.convert(np.asarray(self.stored[index])), self.dtype)


class OnDisk(Lazy):
    """Loaded anew for each slice: a map for each of many boxes would run out of file handles."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, load: Callable[[], Voxels]) -> None:
        super().__init__(shape, dtype)
        self._load = load

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return np.asarray(self._load()[index], self.dtype)


class Computed(Lazy):
    """A volume whose regions `read` makes on demand."""

    def __init__(
        self, shape: Shape, dtype: DTypeLike, read: Callable[[Region], NDArray[Any]]
    ) -> None:
        super().__init__(shape, dtype)
        self.read = read

    def __getitem__(self, index: Any) -> NDArray[Any]:
        region, within = locate(index, self.shape)
        values = self.read(region) if region.size else np.zeros(region.shape)
        return np.asarray(values[within], self.dtype)


def mean_of(volumes: Sequence[Voxels]) -> Computed:
    def read(region: Region) -> NDArray[np.float32]:
        return np.asarray(np.mean([volume[region.index] for volume in volumes], 0, np.float32))

    return Computed(as_shape(volumes[0].shape), np.float32, read)


def locate(index: Any, shape: Sequence[int]) -> tuple[Region, tuple[Any, ...]]:
    """The region that a numpy index touches, and the index that picks the same from just that."""
    parts = list(index) if isinstance(index, tuple) else [index]
    gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    given = parts[:gap] + parts[gap + 1 :]
    parts = given[:gap] + [slice(None)] * (3 - len(given)) + given[gap:]
    start, stop, within = [], [], list[Any]()
    for part, length in zip(parts, shape, strict=True):
        picked = np.arange(length)[part]
        start.append(picked.min(initial=length))
        stop.append(picked.max(initial=-1) + 1)
        within.append(
            slice(None, None, part.step) if isinstance(part, slice) else picked - start[-1]
        )
    return Region.between(start, stop), tuple(within)


def turned_about_x(data: Voxels) -> Any:
    """A view that is rotated by 90°, never mirrored: y becomes z, and z becomes reversed y."""
    if isinstance(data, Converted):
        return Converted(turned_about_x(data.stored), data.dtype, data.convert)
    return np.rot90(np.asarray(data), -1, axes=(0, 1))


def fits_in_memory(size: int) -> bool:
    """Whether so many bytes can be held, with room left for training."""
    return bool(size < 0.4 * psutil.virtual_memory().available)


def release(data: Any) -> None:
    """Let go of a mapped file's pages, which otherwise count as this process's memory."""
    while data is not None and not isinstance(data, np.memmap):
        data = data.stored if isinstance(data, Converted) else getattr(data, "base", None)
    # A copy-on-write map would lose its changes.
    if data is not None and data.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(data, np.ndarray):
            data = data.base
        if isinstance(data, mmap.mmap):
            data.madvise(mmap.MADV_DONTNEED)
