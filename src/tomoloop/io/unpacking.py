"""Compressed chunks, unpacked once into a temporary file that is mapped."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tomoloop.geometry import Region, Shape
from tomoloop.io.arrays import Lazy, locate, release
from tomoloop.io.guards import require_room

# Small chunks are unpacked together, in blocks of about this size.
BLOCK = (1, 256, 256)


class Unpacked(Lazy):
    """Unpacks each layer of chunks when one of its slices is first wanted, and never again."""

    def __init__(
        self,
        path: Path,
        shape: Shape,
        dtype: DTypeLike,
        chunk: Shape,
        read: Callable[[Region], NDArray[Any]],
    ) -> None:
        super().__init__(shape, dtype)
        self.base: Any = None
        """The map, under the name by which `release` finds it."""
        self._path, self._read, self._bounds = path, read, Region.of(shape)
        self._block = Region.of(BLOCK).aligned(chunk).shape
        self._done: set[int] = set()
        self._lock = threading.Lock()

    def __getitem__(self, index: Any) -> NDArray[Any]:
        layers = locate(index, self.shape)[0].coarsened(self._block)
        with self._lock:
            if self.base is None:
                self._map()
            for layer in range(layers.start[0], layers.stop[0]):
                if layer not in self._done:
                    self._unpack(layer)
                    self._done.add(layer)
        values = np.asarray(self.base[index])
        values.flags.writeable = False
        return values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Still mapped, so that turning a volume does not load it."""
        return np.array(self[...], dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process unpacks for itself."""
        return Unpacked, (self._path, self.shape, self.dtype, self._block, self._read)

    def _map(self) -> None:
        require_room(self._path, self.size * self.dtype.itemsize)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.base = np.memmap(self._file, self.dtype, "w+", shape=self.shape)

    def _unpack(self, layer: int) -> None:
        depth, height, width = self._block[0], *self.shape[1:]
        region = Region.of((depth, height, width), (layer * depth, 0, 0)) & self._bounds
        length = region.size * self.dtype.itemsize
        require_room(self._path, length)
        claim_space(self._file, region.start[0] * height * width * self.dtype.itemsize, length)
        for block in region.tiles(self._block):
            values = self._read(block)
            # A block's rows lie far apart, and would keep much of the file in memory.
            for slab in block.slabs(2**21):
                self.base[slab.index] = values[slab.within(block).index]
                release(self.base)


def claim_space(file: IO[bytes], start: int, length: int) -> None:
    """On a full disk a write raises an error, whereas a store into a map kills the process."""
    zeros = memoryview(bytes(min(length, 2**22)))
    file.seek(start)
    for done in range(0, length, len(zeros)):
        file.write(zeros[: length - done])
    file.flush()
