"""A tomogram's painted labels, as small compressed blocks. Only painted blocks exist."""

import itertools
import threading
import zipfile
import zlib
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Computed, locate
from tomoloop.io.atomic import staged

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
        self._keys = {as_shape(file.stem.split("_")) for file in folder.glob("[0-9]*_*_*[0-9].npz")}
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
        try:
            with self._file(key).open("rb") as file:
                block: Block = np.load(file)["paint"].reshape(BLOCK)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise TomoloopError(
                f"{self._file(key)} is damaged ({error}). Restore it, or delete it and paint "
                f"the block at {_extent(key).start} again."
            ) from None
        return block

    def _file(self, key: Shape) -> Path:
        return self.folder / "{}_{}_{}.npz".format(*key)


def _extent(key: Shape) -> Region:
    return Region.of(BLOCK, np.multiply(key, BLOCK))


def _keys_in(region: Region) -> list[Shape]:
    cells = region.coarsened(BLOCK)
    return list(map(as_shape, itertools.product(*map(range, cells.start, cells.stop))))
