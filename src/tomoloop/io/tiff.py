"""TIFF stacks, with the voxel size that ImageJ or OME metadata gives."""

import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Vector
from tomoloop.io.guards import (
    MAX_SIDE,
    reading,
    require_at_most,
    require_possible_volume,
    require_room,
)
from tomoloop.io.images import with_channels
from tomoloop.io.volume import Volume, angstroms, cut_short, known_voxel_size


def read_tiff(path: Path, name: str) -> Volume:
    """Map the file or, if it is compressed, a temporary copy."""
    with reading(path, "a TIFF", "Save it again."), tifffile.TiffFile(path) as tiff:
        _check_length(tiff, path)
        _check_planes(tiff.ome_metadata or "", path)
        series = tiff.series[0]
        rgb = series.axes.endswith("S")
        # Some programs write each slice as an image of its own.
        plane = series.shape[-3 if rgb else -2 :]
        slices = len(tiff.series) > 1 and {s.shape for s in tiff.series} == {plane}
        _check_size(series, len(tiff.series) if slices else 1, path)
        data = np.asarray(tiff.asarray(key=slice(None) if slices else None, out="memmap"))
        channels = _channels(data, series.axes)
        if channels:
            data = channels[0]
        elif data.ndim > 3:
            data = data.squeeze()
        depth = len(data) if data.ndim == 3 else 1
        size = known_voxel_size(_voxel_size(tiff), depth)
        return with_channels(Volume(data, size, name, path=path), channels, rgb)


def _check_planes(ome: str, path: Path) -> None:
    """tifffile lists every plane that OME metadata declares, even if the file lacks it."""
    images = re.findall(r"<(?:\w+:)?Pixels\s[^>]*", ome)
    counts = (re.findall(r"\sSize[ZCT]\s*=\s*.(\d+)", image) for image in images)
    if (planes := sum(math.prod(map(int, sizes)) for sizes in counts)) > MAX_SIDE:
        raise TomoloopError(
            f"{path} claims {planes} planes, over the limit of {MAX_SIDE}. Save it again."
        )


def _check_size(series: Any, count: int, path: Path) -> None:
    itemsize, page = series.dtype.itemsize, series.keyframe
    require_possible_volume(path, series.shape if count == 1 else (count, *series.shape), itemsize)
    if count > 1 or series.dataoffset is None or not page.is_memmappable:
        require_at_most(path, "one page", page.nbytes)
        require_at_most(path, "one tile", math.prod(page.chunks) * itemsize)
        require_room(path, count * series.nbytes)


def _channels(data: Any, axes: str) -> list[Any]:
    """Transparency is dropped. Three or four planes that are stored apart may be slices."""
    if axes.endswith("S"):
        return list(np.moveaxis(data, -1, 0))[: 3 if data.shape[-1] > 2 else 1]
    return list(np.moveaxis(data, axes.index("C"), 0)) if "C" in axes else []


def _check_length(tiff: tifffile.TiffFile, path: Path) -> None:
    """Left alone, tifffile returns the pages that it can find as if they were all."""
    first, last = tiff.pages.first, tiff.pages[-1]
    ends = [a + b for a, b in zip(last.dataoffsets, last.databytecounts, strict=False)]
    if first.is_contiguous and tiff.imagej_metadata:
        ends.append(first.dataoffsets[0] + first.nbytes * tiff.imagej_metadata.get("images", 1))
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    ends += struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    if max(ends) > tiff.filehandle.size:
        raise cut_short(path, max(ends), tiff.filehandle.size)


def _voxel_size(tiff: tifffile.TiffFile) -> Vector:
    if imagej := tiff.imagej_metadata:
        x, y = (1 / (resolution or math.inf) for resolution in tiff.pages.first.resolution)
        # ImageJ leaves out a spacing of one unit.
        z, y, x = (angstroms(size, imagej.get("unit")) for size in (imagej.get("spacing", 1), y, x))
    elif tiff.ome_metadata:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        z, y, x = (
            angstroms(pixels.get(f"PhysicalSize{a}", 0), pixels.get(f"PhysicalSize{a}Unit", "um"))
            for a in "ZYX"
        )
    else:
        z = y = x = 0
    return z, y, x


def write_tiff(path: Path, volume: Volume) -> None:
    """As OME-TIFF, which holds the voxel size too."""
    metadata: dict[str, object] = {"axes": "ZYX"}
    for axis, size in zip("ZYX", volume.voxel_size or (), strict=False):
        metadata |= {f"PhysicalSize{axis}": size / 10, f"PhysicalSize{axis}Unit": "nm"}
    dtype = _ome_dtype(volume)
    tifffile.imwrite(
        path,
        (np.asarray(volume.data[z], dtype) for z in range(volume.shape[0])),
        shape=volume.shape,
        dtype=dtype,
        ome=True,
        bigtiff=math.prod(volume.shape) * dtype.itemsize > 2**31,
        photometric="minisblack",
        metadata=metadata,
    )


def _ome_dtype(volume: Volume) -> np.dtype[Any]:
    """OME has no booleans, half precision or 64-bit integers."""
    dtype = volume.data.dtype
    if dtype.kind in "iu" and dtype.itemsize == 8:
        fits = max(map(abs, volume.integer_range())) < 2**31
        return np.dtype(np.int32 if fits else np.float64)
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))
