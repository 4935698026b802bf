"""MRC files: tolerant reading and strict writing."""

import bz2
import gzip
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile.dtypes import HEADER_DTYPE
from mrcfile.utils import dtype_from_mode, mode_from_dtype
from numpy.typing import DTypeLike, NDArray

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, as_shape, as_vector
from tomoloop.io.arrays import Computed, Converted, Voxels, release
from tomoloop.io.guards import MAX_SIDE, reading, require_possible_volume, require_room
from tomoloop.io.unpacking import claim_space
from tomoloop.io.volume import Volume, cut_short, known_voxel_size

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
MODES = (0, 1, 2, 6, 12)
IMOD_STAMP, IMOD_STAMP_OFFSET = 1146047817, 152
STAMP_PREFIX = "tomoloop result "
# Windows will not rename, replace or delete a file that is mapped.
MAPS_LOCK_FILES = os.name == "nt"
RUN = 2**17  # voxels that stay in the processor's cache


def read_mrc(path: Path, name: str) -> Volume:
    """Map a file. Neither its MAP id, machine stamp nor statistics need be right."""
    header, stored = _map(path)
    axes = [int(header[axis]) for axis in ("maps", "mapr", "mapc")]
    order = [axes.index(axis) for axis in (3, 2, 1)] if sorted(axes) == [1, 2, 3] else [0, 1, 2]
    stored = stored.transpose(order)
    # The cell and its grid are given along x, y and z however the axes are stored.
    sizes = [float(header["cella"][a]) / (int(header["m" + a]) or math.inf) for a in "zyx"]
    labels = [bytes(label).decode("ascii", "replace").strip() for label in header["label"]]
    stamps = [text.removeprefix(STAMP_PREFIX) for text in labels if text.startswith(STAMP_PREFIX)]
    data: Voxels = _true_values(stored, header)
    if stamps and MAPS_LOCK_FILES and path.suffix.lower() not in DECOMPRESSORS:
        data = _mapped_briefly(path, data)
    return Volume(
        data,
        known_voxel_size(sizes, stored.shape[0]),
        name,
        origin=as_vector(np.nan_to_num([header["origin"][a] for a in "zyx"], posinf=0, neginf=0)),
        first_index=as_shape(header[f"n{'zyx'[axis]}start"] for axis in order),
        path=path,
        stamp=stamps[0] if stamps else None,
    )


def _map(path: Path) -> tuple[Any, NDArray[Any]]:
    """The header, and the values as they are stored."""
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    with reading(path, "MRC"), ExitStack() as files:
        file = files.enter_context(decompress(path) if decompress else path.open("rb"))
        header = _parse_header(file.read(HEADER_DTYPE.itemsize), path)
        shape = as_shape(header[n] for n in ("nz", "ny", "nx"))
        dtype = dtype_from_mode(header["mode"]).newbyteorder(header.dtype["mode"].byteorder)
        require_possible_volume(path, shape, dtype.itemsize)
        offset = HEADER_DTYPE.itemsize + int(header["nsymbt"])
        expected = offset + math.prod(shape) * dtype.itemsize
        if decompress:
            require_room(path, expected)
            packed, file = file, files.enter_context(tempfile.TemporaryFile())
            file.write(header.tobytes())
            while part := packed.read(min(2**22, expected - file.tell())):
                file.write(part)
            packed.read(1)  # The checksum is tested on reaching the end.
        if (length := file.seek(0, os.SEEK_END)) < expected:
            raise cut_short(path, expected, length)
        return header, np.asarray(np.memmap(file, dtype, "r", offset, shape))


def _mapped_briefly(path: Path, like: Voxels) -> Computed:
    """So that a result can be replaced or deleted while the viewer shows it."""
    shape = as_shape(like.shape)

    def read(region: Region) -> NDArray[Any]:
        header, stored = _map(path)
        if stored.shape != shape:
            raise TomoloopError(f"{path} has been replaced by another volume. Open it again.")
        return np.array(_true_values(stored, header)[region.index])

    return Computed(shape, like.dtype, read)


def _parse_header(raw: bytes, path: Path) -> Any:
    """Machine stamps are often wrong, so take the byte order that gives the smaller volume."""
    if len(raw) < HEADER_DTYPE.itemsize:
        raise cut_short(path, HEADER_DTYPE.itemsize, len(raw))
    readings = [np.frombuffer(raw, HEADER_DTYPE.newbyteorder(order))[0] for order in "<>"]
    header = min(readings, key=lambda h: sum(abs(int(h[n])) for n in ("nx", "ny", "nz")))
    if not all(0 < header[n] <= MAX_SIDE for n in ("nx", "ny", "nz")) or header["nsymbt"] < 0:
        raise TomoloopError(f"{path} has no valid MRC header. Check the file, or copy it again.")
    if header["mode"] not in MODES:
        raise TomoloopError(
            f"{path} has MRC mode {header['mode']}, which is not a volume of real numbers. "
            "Convert it, for example with IMOD's `newstack -mode 2`."
        )
    return header


def _true_values(stored: NDArray[Any], header: Any) -> NDArray[Any] | Converted:
    if not stored.dtype.isnative:
        return Converted(stored, stored.dtype.newbyteorder("="))
    if stored.dtype != np.int8:
        return stored
    unsigned = stored.view(np.uint8)
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["mode"], 2, IMOD_STAMP_OFFSET)
    if stamp == IMOD_STAMP:
        # IMOD shows a signed byte as its value plus 128.
        shown = Converted(unsigned, np.uint8, lambda values: values ^ 0x80)
        return shown if flags & 1 else unsigned
    if header["dmin"] < 0:
        return stored
    if header["dmax"] > 127:
        return unsigned
    # The statistics may be stale. A signed image that is read as unsigned wraps around at zero.
    middle = len(stored) // 2
    wraps = unsigned[middle].std() > 1.5 * stored[middle].std()
    return stored if wraps and len(np.unique(stored[middle])) > 8 else unsigned


@contextmanager
def new_mrc(path: Path, like: Volume, dtype: DTypeLike) -> Iterator[NDArray[Any]]:
    """A mapped array of zeros to fill, with the shape, voxel size, origin and stamp of `like`."""
    with ExitStack() as files:
        mrc = mrcfile.new_mmap(path, like.shape, mode_from_dtype(np.dtype(dtype)))
        if MAPS_LOCK_FILES:
            # The caller still holds the array when the file is renamed, and must not use it.
            files.callback(mrc.data.base.close)
        files.enter_context(mrc)
        with path.open("rb+") as file:
            claim_space(file, HEADER_DTYPE.itemsize, mrc.data.nbytes)
        yield mrc.data
        header = mrc.header
        mrc.voxel_size = (like.voxel_size or (0, 0, 0))[::-1]
        header.origin = like.origin[::-1]
        header.nzstart, header.nystart, header.nxstart = like.first_index
        header.dmin, header.dmax, header.dmean, header.rms = _statistics(mrc.data)
        if like.stamp:
            mrc.add_label(STAMP_PREFIX + like.stamp)


def _statistics(data: NDArray[Any]) -> tuple[float, float, float, float]:
    """Minimum, maximum, mean and deviation; MRC's "unknown" if any value is not finite."""
    flat = np.asarray(data).reshape(-1)
    low, high, mean, squares = math.inf, -math.inf, float(flat[0]), 0.0
    for done in range(0, flat.size, RUN):
        if done % (64 * RUN) == 0:
            release(data)
        values = flat[done : done + RUN]
        ends = float(values.min()), float(values.max())
        if not math.isfinite(sum(ends)):
            return 0, -1, -2, -1
        low, high = min(low, ends[0]), max(high, ends[1])
        if low == high:
            continue
        # Single precision is enough for distances from the mean so far, if their squares fit.
        kind = np.float32 if done and 1e-12 < high - low < 1e12 else np.float64
        reference = kind(mean)
        centred = np.subtract(values, reference, dtype=kind)
        total, count = float(np.einsum("i->", centred)), len(values)
        step, share = float(reference) + total / count - mean, count / (done + count)
        squares += float(centred @ centred) - total**2 / count + step**2 * done * share
        mean += step * share
    release(data)
    return low, high, mean, math.sqrt(max(squares, 0) / flat.size)


def mrc_dtype(volume: Volume) -> np.dtype[Any]:
    """The narrowest MRC type that every program reads back as the same values."""
    dtype = volume.data.dtype
    if dtype.kind == "f":
        return np.dtype(np.float16 if dtype.itemsize == 2 else np.float32)
    lowest, highest = volume.integer_range()
    for low, high, narrow in (
        (0, 127, np.int8),
        (-(2**15), 2**15 - 1, np.int16),
        (0, 2**16 - 1, np.uint16),
        (-(2**24), 2**24, np.float32),
    ):
        if low <= lowest and highest <= high:
            return np.dtype(narrow)
    raise TomoloopError(f"{volume} holds integers too large for MRC. Save it as TIFF.")
