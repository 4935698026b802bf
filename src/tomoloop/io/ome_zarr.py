"""OME-Zarr 0.4 and 0.5 in local folders, as the CryoET Data Portal serves it."""

import math
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError, missing_extra
from tomoloop.geometry import Region, Vector, as_shape, as_vector, format_shape
from tomoloop.io.guards import reading, require_at_most, require_possible_volume
from tomoloop.io.unpacking import Unpacked
from tomoloop.io.volume import Volume, angstroms, known_voxel_size

ZARR_SUFFIXES = (".ome.zarr", ".zarr")
# Zarr 2 would take any codec, even one that unpickles.
CODECS = {"blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma", "delta", "shuffle", "bitround"}

# While anything holds a volume, whoever opens it again shares what has been unpacked.
_open: weakref.WeakValueDictionary[object, Unpacked] = weakref.WeakValueDictionary()


def is_zarr(path: Path) -> bool:
    return path.name.lower().endswith(ZARR_SUFFIXES) or bool(image_of_labels(path))


def image_of_labels(path: Path) -> Path | None:
    """TS_01.zarr for TS_01.zarr/labels/membrane."""
    image = path.parent.parent
    inside = path.parent.name == "labels" and image.name.lower().endswith(ZARR_SUFFIXES)
    return image if inside and path.is_dir() else None


def read_zarr(path: Path, name: str) -> Volume:
    """The full resolution. No voxel is read until it is wanted."""
    try:
        import zarr
    except ImportError:
        raise missing_extra(path, "zarr") from None
    if not any((path / marker).is_file() for marker in (".zattrs", "zarr.json")):
        raise TomoloopError(
            f"{path} has neither .zattrs nor zarr.json. Give the folder of an OME-Zarr image, "
            "copied whole, with its hidden files."
        )
    with reading(path, "an OME-Zarr image"):
        store = zarr.storage.LocalStore(path.absolute(), read_only=True)
        group = zarr.open_group(store, mode="r", use_consolidated=False)
        attributes: Any = dict(group.attrs)
        if not (images := attributes.get("ome", attributes).get("multiscales")):
            raise ValueError("it lists no multiscales")
        image, level = images[0], images[0]["datasets"][0]
        array: Any = group[level["path"]]
        axes = _spatial_axes(path, image, array.shape)
        data = _voxels(path, array, axes)
        data = _open.setdefault(_version(path.absolute() / level["path"], axes), data)
        size, origin = _placement(image, level, axes)
        return Volume(data, known_voxel_size(size, data.shape[0]), name, origin, path=path)


def _spatial_axes(path: Path, image: Any, shape: tuple[int, ...]) -> list[int]:
    """Where z, y and x are stored, or just y and x."""
    # Before 0.4, axes were bare names, and before 0.3 always these.
    listed = image.get("axes", "tczyx")
    names = [(axis if isinstance(axis, str) else axis["name"]).lower() for axis in listed]
    axes = [names.index(name) for name in "zyx" if name in names]
    if len(names) != len(shape) or not {"y", "x"} <= set(names):
        raise ValueError(f"its axes are {', '.join(names)}, for {format_shape(shape)} values")
    if any(length != 1 for axis, length in enumerate(shape) if axis not in axes):
        raise TomoloopError(
            f"{path} is {format_shape(shape)} along {', '.join(names)}, not one volume. "
            "Save each channel and time by itself."
        )
    return axes


def _voxels(path: Path, array: Any, axes: list[int]) -> Unpacked:
    shape, chunk = (
        as_shape([1, *(sides[axis] for axis in axes)][-3:]) for sides in (array.shape, array.chunks)
    )
    dtype = array.dtype.newbyteorder("=")
    require_possible_volume(path, shape, dtype.itemsize)
    require_at_most(path, "one chunk", math.prod(array.chunks) * dtype.itemsize)
    if min(chunk) < 1:
        raise ValueError(f"its chunks are {format_shape(chunk)}")
    if array.metadata.zarr_format == 2:
        used = {codec.codec_id for codec in (*array.filters, *array.compressors)}
        if unknown := used - CODECS:
            raise TomoloopError(f"{path} is packed with {min(unknown)}. Save it with Blosc.")

    def read(region: Region) -> NDArray[Any]:
        wanted = dict(zip(axes, region.index[-len(axes) :], strict=True))
        with reading(path, "a whole OME-Zarr image"):
            values = array[tuple(wanted.get(axis, 0) for axis in range(array.ndim))]
        order = [sorted(axes).index(axis) for axis in axes]
        return np.transpose(values, order).reshape(region.shape)

    return Unpacked(path, shape, dtype, chunk, read)


def _placement(image: Any, level: Any, axes: list[int]) -> tuple[Vector, Vector]:
    """The voxel size and the origin in Å, or zeros without units."""
    described = [image["axes"][axis] if "axes" in image else "" for axis in axes]
    units = [angstroms(1, isinstance(axis, dict) and axis.get("unit")) for axis in described]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for owner in (level, image):
        for step in owner.get("coordinateTransformations") or ():
            if step["type"] == "scale":
                scale, shift = (one * np.take(step["scale"], axes) for one in (scale, shift))
            elif step["type"] == "translation":
                shift = shift + np.take(step["translation"], axes)
    origin = np.nan_to_num(shift * units, posinf=0, neginf=0)
    return as_vector([0, *scale * units][-3:]), as_vector([0, *origin][-3:])


def _version(folder: Path, axes: list[int]) -> object:
    """Chunks can be rewritten one by one, so each file counts."""
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return tuple(axes), hash(frozenset((file, file.stat().st_mtime_ns) for file in files))
