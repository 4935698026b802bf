"""Finding and reading single images and their masks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from scipy import ndimage
from scipy.io import loadmat, whosmat

from tomoloop.errors import TomoloopError
from tomoloop.geometry import format_shape
from tomoloop.io.arrays import mean_of
from tomoloop.io.atomic import staged
from tomoloop.io.guards import reading, require_at_most
from tomoloop.io.images import IMAGE_SUFFIXES
from tomoloop.io.labels import LabelVolume
from tomoloop.io.pairing import pair
from tomoloop.io.paths import expand
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import (
    TIFF_SUFFIXES,
    Source,
    find_volumes,
    from_array,
    name_of,
    open_source,
)

PICTURE_SUFFIXES = (*IMAGE_SUFFIXES, *TIFF_SUFFIXES, ".npy")
MASK_SUFFIXES = (".png", *TIFF_SUFFIXES, ".npy", ".mat")
NESTED = ("cell", "struct", "object", "sparse", "function", "opaque")

Mask = NDArray[np.int32]


def find_pictures(
    items: Sequence[Any], suffixes: tuple[str, ...] = PICTURE_SUFFIXES
) -> list[Source]:
    files = [file for item in items if isinstance(item, Path) for file in expand(item, suffixes)]
    return [*dict.fromkeys(files), *find_volumes([i for i in items if not isinstance(i, Path)])]


def read_picture(source: Source) -> Volume:
    if isinstance(source, Path) and source.suffix.lower() == ".npy":
        volume = replace(from_array(_arrays(source)[""]), name=name_of(source), path=source)
    else:
        volume = open_source(source)
    if volume.shape[0] > 1:
        raise TomoloopError(
            f"{volume} is {format_shape(volume.shape)}, not one image. Save each slice by itself, "
            "with any channels as colour or along a TIFF's channel axis."
        )
    # Models of images work in pixels, and thousands of maps would run out of file handles.
    channels = tuple(np.array(channel[...]) for channel in volume.channels)
    data = mean_of(channels) if channels else np.array(volume.data[...])
    return replace(volume, data=data, channels=channels, voxel_size=None)


def find_masks(images: Sequence[Source], items: Sequence[Any], what: str) -> list[Source]:
    masks = [mask for mask in find_pictures(items, MASK_SUFFIXES) if mask not in images]
    if not masks:
        raise TomoloopError(
            f"Every {what} is also among the images. Keep them in separate folders."
        )
    return pair(images, masks, what)


def read_nuclei(
    instances: Source, types: Source | None, shape: Sequence[int]
) -> tuple[Mask, Mask | None]:
    """Instances numbered from 1 without gaps, and types if there are any."""
    found = _mask(instances, "inst_map", shape)
    assert found is not None
    values, numbers = np.unique(np.append(found, 0), return_inverse=True)
    # A plain mask does not number its nuclei.
    numbers = ndimage.label(found)[0] if len(values) == 2 else numbers[:-1]
    kinds = _mask(types or instances, "type_map", shape, optional=types is None)
    return numbers.reshape(found.shape).astype(np.int32), kinds


def write_mask(
    path: Path, mask: NDArray[Any], classes: Sequence[str] = (), stamp: str = ""
) -> None:
    """`classes` name its values from 1, and `stamp` says how it was made."""
    with staged(path) as partial:
        narrow = mask.astype(np.min_scalar_type(mask.max()))
        tifffile.imwrite(
            partial, narrow, compression="zlib", metadata={"classes": list(classes), "stamp": stamp}
        )


def classes_in(path: Path) -> list[str]:
    return list(_metadata(path).get("classes", []))


def stamp_in(path: Path) -> str | None:
    with suppress(TomoloopError):
        return _metadata(path).get("stamp") or None
    return None


def _metadata(path: Path) -> dict[str, Any]:
    with reading(path, "a TIFF", "Delete it."), tifffile.TiffFile(path) as tiff:
        return dict((tiff.shaped_metadata or [{}])[0])


def _mask(source: Source, key: str, shape: Sequence[int], optional: bool = False) -> Mask | None:
    if isinstance(source, Path) and source.suffix.lower() in (".mat", ".npy"):
        arrays = _arrays(source)
        everything = list(arrays.values())
        fitting = [array for array in everything if array.shape == tuple(shape[-2:])] or everything
        if key not in arrays and optional:
            return None
        if key not in arrays and len(fitting) != 1:
            held = ", ".join(arrays) or "no plain array"
            raise TomoloopError(f"{source} holds {held}. Name the mask in it {key}.")
        source = Volume(arrays.get(key, fitting[0]), path=source)
    elif optional:
        return None
    labels = LabelVolume.read(source)
    if labels.volume.shape != (1, *(shape[-2:] or labels.volume.shape[1:])) or labels.values[0] < 0:
        raise TomoloopError(
            f"{labels.volume} is {format_shape(labels.volume.shape)} with values from "
            f"{labels.values[0]}. It must be one {format_shape(shape[-2:])} mask, with 0 as "
            "background."
        )
    return np.asarray(labels.volume.data[0], np.int32)


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    with reading(path, "a plain array", "Save it again, in MATLAB with -v7."):
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, "r")
            require_at_most(path, "its array", mapped.nbytes)
            return {"": np.array(mapped)}
        # The size of a cell or a struct says nothing about what it holds.
        shapes = {name: shape for name, shape, kind in whosmat(path) if kind not in NESTED}
        require_at_most(path, "its arrays", 8 * sum(map(math.prod, shapes.values())))
        arrays = loadmat(path, variable_names=list(shapes))
        return {name: arrays[name] for name in shapes}
