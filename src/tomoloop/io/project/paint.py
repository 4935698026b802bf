"""A tomogram's painted labels, as small compressed blocks. Only painted blocks exist."""

import itertools
import math
import re
import threading
import zipfile
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Region, Shape, as_shape, format_shape
from tomoloop.io.arrays import Computed, locate
from tomoloop.io.atomic import staged
from tomoloop.io.guards import reading

BLOCK = (16, 128, 128)
CACHED_BLOCKS = 256

Block = NDArray[np.uint8]


class Paint(Computed):
    """An array that napari can paint in, while other threads read it."""

    def __init__(self, folder: Path, shape: Shape) -> None:
        super().__init__(shape, np.uint8, self._read)
        self.folder = folder
        self.bounds = Region.of(shape)
        self.edits = 0
        self._lock = threading.RLock()
        names = (re.fullmatch(r"(\d+)_(\d+)_(\d+)", file.stem) for file in folder.glob("*.npz"))
        self._keys = {as_shape(name.groups()) for name in names if name}
        self._unsaved: dict[Shape, Block] = {}
        self._versions: Counter[Shape] = Counter()
        self._load = lru_cache(CACHED_BLOCKS)(self._load_version)

    @property
    def is_painted(self) -> bool:
        return bool(self._keys)

    def blocks(self) -> list[Region]:
        """Where there may be paint."""
        with self._lock:
            return [_extent(key) & self.bounds for key in sorted(self._keys)]

    def version(self, region: Region) -> int:
        """Grows whenever the paint in or near `region` changes."""
        return sum(self._versions[key] for key in _keys_in(region & self.bounds))

    def __setitem__(self, index: Any, values: Any) -> None:
        region, within = locate(index, self.shape)
        with self._lock:
            edited = self._read(region)
            edited[within] = values
            for key in _keys_in(region) if region.size else ():
                part, block = _extent(key) & region, self._block(key)
                new = edited[part.within(region).index]
                if not np.array_equal(block[part.within(_extent(key)).index], new):
                    block = self._unsaved[key] = block.copy()
                    block[part.within(_extent(key)).index] = new
                    self._keys.add(key)
                    self._versions[key] += 1
                    self.edits += 1

    def save(self) -> None:
        for key in list(self._unsaved):
            with self._lock:
                block = self._unsaved.get(key)
                if block is None:
                    continue
                if block.any():
                    with staged(self._file(key)) as partial, partial.open("wb") as file:
                        np.savez_compressed(file, paint=block)
                else:
                    self._file(key).unlink(missing_ok=True)
                    self._keys.discard(key)
                del self._unsaved[key]

    def _read(self, region: Region) -> Block:
        values = np.zeros(region.shape, np.uint8)
        for key in _keys_in(region):
            if key in self._keys:
                part = _extent(key) & region
                values[part.within(region).index] = self._block(key)[
                    part.within(_extent(key)).index
                ]
        return values

    def _block(self, key: Shape) -> Block:
        with self._lock:
            if key in self._unsaved:
                return self._unsaved[key]
            return (
                self._load(key, self._versions[key])
                if key in self._keys
                else np.zeros(BLOCK, np.uint8)
            )

    def _load_version(self, key: Shape, version: int) -> Block:
        file = self._file(key)
        cure = f"Restore it, or delete it and paint the block at {_extent(key).start} again."
        with (
            reading(file, "a block of paint", cure),
            zipfile.ZipFile(file) as archive,
            archive.open("paint.npy") as array,
        ):
            np.lib.format.read_magic(array)
            if np.lib.format.read_array_header_1_0(array) != (BLOCK, False, np.uint8):
                raise ValueError(f"it does not hold {format_shape(BLOCK)} bytes")
            # One byte more, so that the end is reached and the checksum tested.
            return np.frombuffer(array.read(math.prod(BLOCK) + 1), np.uint8).reshape(BLOCK)

    def _file(self, key: Shape) -> Path:
        return self.folder / "{}_{}_{}.npz".format(*key)


def _extent(key: Shape) -> Region:
    return Region.of(BLOCK, np.multiply(key, BLOCK))


def _keys_in(region: Region) -> list[Shape]:
    cells = region.coarsened(BLOCK)
    return list(map(as_shape, itertools.product(*map(range, cells.start, cells.stop))))
