"""Box centres from STAR files, CSV tables and IMOD models."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import imodmodel
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.geometry import format_shape
from tomoloop.io.pairing import candidates, contradict, pair
from tomoloop.io.paths import expand
from tomoloop.io.star import NAME_COLUMNS, read_tables
from tomoloop.io.tables import numbers, read_table
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import SUFFIXES as VOLUME_SUFFIXES
from tomoloop.io.volumes import name_of

SUFFIXES = (".star", ".csv", ".tsv", ".mod")
# IMOD puts a voxel's centre at .5 in x and y, and at a whole number in z.
IMOD_CENTRE = (0, 0.5, 0.5)
PIXEL_COLUMNS = ["rlnTomoTiltSeriesPixelSize", "rlnPixelSize"]

MAX_SHARE_OUTSIDE = 0.2

Points = NDArray[np.float64]


@dataclass(frozen=True)
class CentreList:
    """Each row lies at (z, y, x) `pixels` plus `angstroms`, from the corner or the middle."""

    path: Path
    pixels: Points
    angstroms: Points | None = None
    pixel_size: Points | float | None = None
    """In Å. None says that the pixels are the tomogram's own."""
    centred: bool = False
    names: list[str] | None = None

    def in_voxels(self, volume: Volume) -> Points:
        points = self.pixels + (np.divide(volume.shape, 2) if self.centred else 0)
        if self.pixel_size is None and self.angstroms is None:
            return points
        if volume.voxel_size is None:
            raise TomoloopError(
                f"{self.path} gives lengths in Å, but {volume} has no voxel size. "
                "Give it with --override-header-apix."
            )
        if self.pixel_size is not None and not self.centred:
            points = points * self.pixel_size / volume.voxel_size
        return points if self.angstroms is None else points + self.angstroms / volume.voxel_size


def centres_for(
    volumes: Sequence[Volume], items: Sequence[Any], pixel_size: float | None = None
) -> list[Points]:
    """Each volume's centres in its own voxels, from lists that name it or are named for it."""
    lists = [read_centres(path) for item in items for path in expand(Path(item), SUFFIXES)]
    if pixel_size:
        lists = [replace(table, pixel_size=pixel_size) for table in lists]
    only = set(lists[0].names or []) if len(volumes) == len(lists) == 1 else None
    if (
        only is not None
        and len(only) <= 1
        and not any(contradict(volumes[0].name, n) for n in only)
    ):
        return [lists[0].in_voxels(volumes[0])]
    if any(table.names is None for table in lists):
        by_path: dict[object, CentreList] = {table.path: table for table in lists}
        partners = pair(volumes, [table.path for table in lists], "box list")
        return [by_path[path].in_voxels(v) for path, v in zip(partners, volumes, strict=True)]

    names = sorted({name for table in lists for name in table.names or []})
    found = candidates([volume.name for volume in volumes], names)
    for volume, fits in zip(volumes, found, strict=True):
        if len(fits) != 1 or found.count(fits) > 1:
            raise TomoloopError(
                f"{volume} must match exactly one of the tomograms that {lists[0].path} names "
                f"({', '.join(names[:8])}). Rename it, or leave it out."
            )
    return [
        np.concatenate([t.in_voxels(volume)[np.isin(t.names or [], names[i])] for t in lists])
        for volume, (i,) in zip(volumes, found, strict=True)
    ]


def inside_volume(centres: Points, volume: Volume) -> NDArray[np.bool_]:
    """Which centres lie in the volume. If many do not, they count in other pixels than its."""
    inside = ((centres >= -0.5) & (centres < np.subtract(volume.shape, 0.5))).all(axis=1)
    outside = int((~inside).sum())
    if outside > max(1, MAX_SHARE_OUTSIDE * len(centres)) or outside == len(centres) > 0:
        raise TomoloopError(
            f"{outside} of the {len(centres)} box centres lie outside {volume} "
            f"({format_shape(volume.shape)}). If they count in other pixels than the tomogram's, "
            "give the size of those with --boxes-apix."
        )
    return np.asarray(inside)


def read_centres(path: Path) -> CentreList:
    readers = {".star": _read_star, ".mod": _read_imod, ".csv": _read_csv, ".tsv": _read_csv}
    if not path.is_file() or path.suffix.lower() not in readers:
        raise TomoloopError(f"{path} is not a STAR, CSV or IMOD model file. Check the path.")
    try:
        return readers[path.suffix.lower()](path)
    except (ValueError, LookupError, struct.error) as error:
        raise TomoloopError(f"Cannot read centres from {path} ({error}). Save it again.") from None


def _read_star(path: Path) -> CentreList:
    tables = read_tables(path)
    plain, centred = "rlnCoordinate{}", "rlnCenteredCoordinate{}Angst"
    particles = [t for t in tables if plain.format("Z") in t or centred.format("Z") in t]
    if not particles:
        raise TomoloopError(f"{path} holds no 3D coordinates. Give a STAR file of particles.")
    table = pd.concat(particles, ignore_index=True)
    tables = [other for other in tables if all(other is not own for own in particles)]

    def triple(template: str) -> Points | None:
        columns = [template.format(axis) for axis in "ZYX"]
        return numbers(table, columns, path) if columns[0] in table else None

    names = next((tomogram_names(table[c]) for c in NAME_COLUMNS if c in table), None)
    origin = triple("rlnOrigin{}Angst")
    shift = -origin if origin is not None and origin.any() else None
    if (angstroms := triple(centred)) is not None:
        moved = angstroms if shift is None else angstroms + shift
        return CentreList(path, np.zeros_like(moved), moved, centred=True, names=names)
    pixels = numbers(table, [plain.format(axis) for axis in "ZYX"], path)
    if (old_style_origin := triple("rlnOrigin{}")) is not None:
        pixels = pixels - old_style_origin
    return CentreList(path, pixels, shift, _pixel_size(table, tables), names=names)


def _pixel_size(particles: pd.DataFrame, tables: list[pd.DataFrame]) -> Points | float | None:
    for column in PIXEL_COLUMNS:
        if column in particles:
            return particles[[column]].to_numpy(float)
        for table in (table for table in tables if column in table):
            for key in ("rlnOpticsGroup", "rlnTomoName"):
                if key in table and key in particles:
                    return table.set_index(key).loc[particles[key], [column]].to_numpy(float)
            return float(table[column].iloc[0])
    return None


def _read_csv(path: Path) -> CentreList:
    table, columns = read_table(path, ["z", "y", "x"], ["axis-0", "axis-1", "axis-2"])
    names = tomogram_names(table["tomogram"]) if "tomogram" in table else None
    return CentreList(path, numbers(table, columns, path), names=names)


def _read_imod(path: Path) -> CentreList:
    model = imodmodel.ImodModel.from_file(path)
    contours = [contour.points for item in model.objects for contour in item.contours]
    return CentreList(path, np.concatenate([np.empty((0, 3)), *contours])[:, ::-1] - IMOD_CENTRE)


def tomogram_names(column: Iterable[object]) -> list[str]:
    # A Windows path splits at both kinds of slash.
    files = (PureWindowsPath(str(entry).strip()).name for entry in column)
    endings = (*VOLUME_SUFFIXES, ".tomostar")
    return [name_of(Path(file)) if file.lower().endswith(endings) else file for file in files]
