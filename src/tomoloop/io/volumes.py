"""The one reader and the one writer of volumes."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.io.atomic import staged
from tomoloop.io.images import IMAGE_SUFFIXES, read_image, with_channels
from tomoloop.io.mrc import mrc_dtype, new_mrc, read_mrc
from tomoloop.io.ome_zarr import ZARR_SUFFIXES, image_of_labels, is_zarr, read_zarr
from tomoloop.io.paths import expand
from tomoloop.io.tiff import read_tiff, write_tiff
from tomoloop.io.volume import Volume

MRC_SUFFIXES = (".mrc", ".rec", ".map", ".mrcs", ".st", ".ali")
TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (
    *(suffix + packed for suffix in MRC_SUFFIXES for packed in ("", ".gz", ".bz2")),
    *(prefix + suffix for prefix in (".ome", "") for suffix in TIFF_SUFFIXES),
    *ZARR_SUFFIXES,
)
# The CryoET Data Portal names a mask for what it shows, and only its folders for its tomogram.
PORTAL_MASK = re.compile(
    r"/(?P<run>[^/]+)/(Reconstructions|Tomograms)/VoxelSpacing[^/]*/Annotations/(\d+[/-])?"
    r"(?P<shows>[^/]+)-[\d.]+_[a-z]*segmentationmask\.\w+$"
)

# A file that is yet to be opened, so that one bad file need not stop a batch, or a volume.
Source = Path | Volume


def read_volume(path: str | os.PathLike[str]) -> Volume:
    """Map an MRC, TIFF or OME-Zarr, read-only, as (z, y, x), or read a PNG or JPEG."""
    path = Path(path)
    if is_zarr(path) and path.is_dir():
        return read_zarr(path, name_of(path))
    if not path.is_file():
        raise TomoloopError(f"{path} is not a file. Check the path.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_image(path, name_of(path))
    if not path.name.lower().endswith(SUFFIXES) or is_zarr(path):
        raise TomoloopError(
            f"{path} is not named as MRC, TIFF, PNG or JPEG, nor an OME-Zarr folder. "
            "Convert it to one."
        )
    read = read_tiff if path.suffix.lower() in TIFF_SUFFIXES else read_mrc
    return read(path, name_of(path))


def write_volume(path: str | os.PathLike[str], volume: Volume) -> None:
    """Write MRC or TIFF, by the file's ending. The file appears only once it is whole."""
    path = Path(path)
    if path.suffix.lower() not in MRC_SUFFIXES + TIFF_SUFFIXES:
        raise TomoloopError(f"Cannot write {path}. End its name in .mrc or .tif.")
    if volume.channels and not volume.indexed:
        raise TomoloopError(
            f"{volume} has several channels, which {path} would lose. Write each by itself."
        )
    with staged(path) as partial:
        if path.suffix.lower() in TIFF_SUFFIXES:
            write_tiff(partial, volume)
            return
        with new_mrc(partial, volume, mrc_dtype(volume)) as data:
            for slab in Region.of(volume.shape).slabs():
                data[slab.index] = volume.data[slab.index]


def name_of(source: Source) -> str:
    """A file's name without its ending: TS_01 for TS_01.mrc.gz. Masks get their tomogram's."""
    if isinstance(source, Volume):
        return source.name
    if image := image_of_labels(source):
        return f"{name_of(image)}__{source.name}"
    if mask := PORTAL_MASK.search(source.absolute().as_posix()):
        return f"{mask['run']}__{mask['shows']}"
    ending = next((s for s in SUFFIXES if source.name.lower().endswith(s)), source.suffix)
    return source.name[: len(source.name) - len(ending)]


def is_unnamed(source: Source) -> bool:
    """Whether it is a bare array, which `find_volumes` has named by its position."""
    return isinstance(source, Volume) and bool(re.fullmatch(r"volume(_\d+)?", source.name))


def open_source(source: Source) -> Volume:
    return source if isinstance(source, Volume) else read_volume(source)


def find_volumes(items: Sequence[Any]) -> list[Source]:
    """Resolve files, folders, globs, lists and arrays. Arrays are named by their position."""
    sources: list[Source] = []
    for number, item in enumerate(items, 1):
        if isinstance(item, str | os.PathLike):
            sources += _volumes_or_else_images(Path(item))
            continue
        volume = item if isinstance(item, Volume) else from_array(np.asarray(item))
        unnamed = volume.name == Volume.name
        sources.append(replace(volume, name=f"volume_{number}") if unnamed else volume)
    unique = {Path(os.path.abspath(s)) if isinstance(s, Path) else s: s for s in sources}  # noqa: PTH100
    return list(unique.values())


def _volumes_or_else_images(item: Path) -> list[Path]:
    """Pictures that lie beside tomograms are their thumbnails, and an OME-Zarr is their copy."""
    found = expand(item, SUFFIXES + IMAGE_SUFFIXES)
    if item.is_file():
        return found
    mapped = {path.with_suffix("") for path in found if path.suffix.lower() in MRC_SUFFIXES}
    found = [path for path in found if not (is_zarr(path) and path.with_suffix("") in mapped)]
    volumes = [path for path in found if path.suffix.lower() not in IMAGE_SUFFIXES]
    # Results and TIFFs are no sign of tomograms: a folder of images may hold those too.
    if any(path.suffix.lower() not in TIFF_SUFFIXES and "__" not in path.name for path in volumes):
        return volumes
    names = set(map(name_of, volumes))
    return [path for path in found if path in volumes or name_of(path) not in names]


def from_array(array: Any) -> Volume:
    """A last axis of three is colour."""
    if array.ndim in (3, 4) and array.shape[-1] == 3 and array.shape[-2] > 3:
        return with_channels(Volume(array[..., 0]), list(np.moveaxis(array, -1, 0)), rgb=True)
    return Volume(array)


def require_distinct_names(sources: Sequence[Source], names: Sequence[str] = ()) -> None:
    """`names` are those of the results, if they are not the sources' own."""
    names = [name.casefold() for name in names or map(name_of, sources)]
    counts = Counter(names)
    if clashes := [str(s) for s, name in zip(sources, names, strict=True) if counts[name] > 1]:
        raise TomoloopError(
            f"These inputs share a name, so their results would too: {', '.join(clashes)}. "
            "Rename them, or run them separately."
        )
