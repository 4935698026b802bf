"""Box centres from STAR files, CSV tables and IMOD models."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from tomoloop.errors import TomoloopError
from tomoloop.geometry import format_shape
from tomoloop.io import imod
from tomoloop.io.guards import reading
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
# Warp counts in the pixels of the particles that it exported, even in files for RELION 4 and 5.
WARP_PIXEL_COLUMNS = ["rlnPixelSize", "rlnImagePixelSize", "rlnDetectorPixelSize", *PIXEL_COLUMNS]
WARP_NAME = re.compile(r"(\.tomostar|Apx\.mrc)$")
TURN_COLUMNS = [f"rlnTomoSubtomogram{angle}" for angle in ("Rot", "Tilt", "Psi")]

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
    as_shares: bool = False
    """Whether `pixels` run from 0 to 1 across the tomogram, as after Warp's template matching."""

    def in_voxels(self, volume: Volume) -> Points:
        if self.as_shares:
            return self.pixels * volume.shape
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
    if len(volumes) == len(lists) == 1:
        named = set(lists[0].names or [])
        if len(named) <= 1 and not any(contradict(volumes[0].name, name) for name in named):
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
    with reading(path, "a list of centres", "Save it again."):
        return readers[path.suffix.lower()](path)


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

    written = next((table[column] for column in NAME_COLUMNS if column in table), None)
    names = None if written is None else tomogram_names(written)
    shift = _shift(triple("rlnOrigin{}Angst"), table, path)
    if (angstroms := triple(centred)) is not None:
        moved = angstroms if shift is None else angstroms + shift
        return CentreList(path, np.zeros_like(moved), moved, centred=True, names=names)
    pixels = numbers(table, [plain.format(axis) for axis in "ZYX"], path)
    from_warp = written is not None and all(map(WARP_NAME.search, map(str, written)))
    if from_warp and ((pixels >= 0) & (pixels <= 1)).all() and (pixels % 1).any():
        return CentreList(path, pixels, names=names, as_shares=True)
    if (old_style_origin := triple("rlnOrigin{}")) is not None:
        pixels = pixels - old_style_origin
    size = _pixel_size(table, tables, WARP_PIXEL_COLUMNS if from_warp else PIXEL_COLUMNS)
    return CentreList(path, pixels, shift, size, names=names)


def _shift(origin: Points | None, table: pd.DataFrame, path: Path) -> Points | None:
    """RELION refines an origin along the axes of its subtomogram, which may be turned."""
    if origin is None or not origin.any():
        return None
    if TURN_COLUMNS[0] not in table:
        return -origin
    turns = Rotation.from_euler("ZYZ", numbers(table, TURN_COLUMNS, path), degrees=True)
    return -np.asarray(turns.inv().apply(origin[:, ::-1].copy()))[:, ::-1]


def _pixel_size(
    particles: pd.DataFrame, tables: list[pd.DataFrame], columns: list[str]
) -> Points | float | None:
    for column in columns:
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
    return CentreList(path, imod.read_points(path) - IMOD_CENTRE)


def tomogram_names(column: Iterable[object]) -> list[str]:
    # A Windows path splits at both kinds of slash.
    files = (PureWindowsPath(str(entry).strip()).name for entry in column)
    endings = (*VOLUME_SUFFIXES, ".tomostar")
    return [name_of(Path(file)) if file.lower().endswith(endings) else file for file in files]
