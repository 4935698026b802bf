"""Picked coordinates, in the conventions of Warp, RELION and IMOD."""

import re
from dataclasses import dataclass
from pathlib import Path

import imodmodel
import numpy as np
import pandas as pd
from imodmodel.models import Contour, Object
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Vector
from tomoloop.io import star
from tomoloop.io.atomic import staged
from tomoloop.io.centres import IMOD_CENTRE, Points, tomogram_names
from tomoloop.io.pairing import candidates
from tomoloop.io.segmentations import SEPARATOR, split_name
from tomoloop.io.volume import Volume
from tomoloop.settings import ExportSettings

# What reconstruction and denoising programs add to a tilt series' name.
TAG = (
    r"rec|full|sirt\d*|wbp|bin_?\d+|even|odd|half\d?|rotx"
    r"|denoised|dn|corrected|deconv\w*|n2n|ddw|iso(net\d?)?|cryocare"
)
ADDED = re.compile(rf"^(({TAG})_)+|[_.-]\d+(\.\d+)?Apx.*$|([_.-]({TAG}))+$", re.IGNORECASE)
IMOD_SPHERE = 5


@dataclass(frozen=True)
class Picks:
    """Points are (z, y, x) voxels. Along filaments they are in order, with unit tangents."""

    points: Points
    filaments: NDArray[np.int64] | None = None
    tangents: Points | None = None


@dataclass(frozen=True)
class Series:
    """The tilt series that a tomogram was reconstructed from."""

    name: str
    pixel_size: float | None = None
    size: Vector | None = None
    """Of its full reconstruction, in its own pixels."""


def read_series(path: Path) -> list[Series]:
    """From RELION's tomograms.star, or a folder of Warp's .tomostar files."""
    if path.is_dir():
        found = [Series(file.stem) for file in sorted(path.glob("[!.]*.tomostar"))]
    else:
        table = next(
            (t for t in star.read_tables(path) if "rlnTomoName" in t),
            pd.DataFrame({"rlnTomoName": []}),
        )
        sizes = [f"rlnTomoSize{axis}" for axis in "ZYX"]
        found = [
            Series(
                name,
                row.get("rlnTomoTiltSeriesPixelSize"),
                tuple(row[sizes]) if sizes[0] in row else None,
            )
            for name, (_, row) in zip(table["rlnTomoName"], table.iterrows(), strict=True)
        ]
    if not found:
        raise TomoloopError(
            f"{path} names no tilt series. Give a tomograms.star, or a folder of .tomostar files."
        )
    return found


def series_of(tomogram: str, settings: ExportSettings) -> Series:
    name = ADDED.sub("", ADDED.sub("", tomogram)) or tomogram
    if settings.tomograms is None:
        return Series(name, settings.tilt_apix)
    known = read_series(settings.tomograms)
    names = tomogram_names(series.name for series in known)
    exact = [number for number, other in enumerate(names) if other == tomogram]
    fits = exact or candidates([name], names)[0]
    if len(fits) != 1:
        raise TomoloopError(
            f"{tomogram} fits {len(fits)} of the tilt series in {settings.tomograms} "
            f"({', '.join(names[:8])}). Start its name with that of exactly one."
        )
    found = known[fits[0]]
    return Series(found.name, settings.tilt_apix or found.pixel_size, found.size)


def picks_path(folder: Path, segmentation: str, kind: str) -> Path:
    tomogram, feature = split_name(segmentation)
    return folder / f"{tomogram}{SEPARATOR}{feature}_coords.{'mod' if kind == 'imod' else 'star'}"


def stamp_in(path: Path) -> str | None:
    with path.open("rb") as file:
        found = re.search(rb"tomoloop picks (\w+)", file.read(256))
    return found[1].decode() if found else None


def write_picks(
    path: Path,
    picks: Picks,
    volume: Volume,
    settings: ExportSettings,
    stamp: str = "",
    series: Series | None = None,
) -> None:
    """`volume` is the segmentation that they were picked in, and `stamp` says how."""
    note = f"tomoloop picks {stamp}".strip()
    if settings.format == "imod":
        _write_imod(path, picks, volume, note)
        return
    series = series or series_of(split_name(volume.name)[0], settings)
    columns = "rlnCoordinate{}"
    points = picks.points
    extra: dict[str, object] = {"rlnTomoName": series.name}
    if settings.format == "warp":
        extra = {"rlnMicrographName": series.name.removesuffix(".tomostar") + ".tomostar"}
    elif volume.voxel_size is None:
        raise TomoloopError(f"{volume} has no voxel size. Give it with --override-header-apix.")
    elif settings.format == "relion4":
        if not series.pixel_size:
            raise TomoloopError(
                "RELION 4 counts in tilt-series pixels. Give --tilt-apix or --tomograms."
            )
        points = points * volume.voxel_size / series.pixel_size
        extra["rlnTomoTiltSeriesPixelSize"] = series.pixel_size
    else:
        extent = np.multiply(volume.shape, volume.voxel_size)
        if series.size and series.pixel_size:
            extent = np.multiply(series.size, series.pixel_size)
        columns, points = "rlnCenteredCoordinate{}Angst", points * volume.voxel_size - extent / 2
    table = pd.DataFrame(points[:, ::-1], columns=[columns.format(axis) for axis in "XYZ"])
    table = table.assign(**extra, **_filament_columns(picks, volume))
    star.write_table(path, "particles", table, note)


def _filament_columns(picks: Picks, volume: Volume) -> dict[str, object]:
    if picks.filaments is None or picks.tangents is None:
        return {}
    z, y, x = picks.tangents.T
    tilt, psi = np.degrees(np.arccos(z.clip(-1, 1))), np.degrees(np.arctan2(y, -x))
    places = pd.DataFrame(picks.points * (volume.voxel_size or 1))
    steps = np.linalg.norm(places.groupby(picks.filaments).diff().fillna(0), axis=1)
    return {
        "rlnHelicalTubeID": picks.filaments,
        "rlnHelicalTrackLengthAngst": pd.Series(steps).groupby(picks.filaments).cumsum(),
        "rlnAngleRot": 0.0,
        "rlnAngleTilt": tilt,
        "rlnAnglePsi": psi,
        "rlnAngleTiltPrior": tilt,
        "rlnAnglePsiPrior": psi,
    }


def _write_imod(path: Path, picks: Picks, volume: Volume, note: str) -> None:
    """One object: scattered points, or an open contour for each filament."""
    groups = np.zeros(len(picks.points)) if picks.filaments is None else picks.filaments
    points = (picks.points + IMOD_CENTRE)[:, ::-1]
    item = Object(contours=[Contour(points=points[groups == group]) for group in np.unique(groups)])
    item.header.flags.scattered = picks.filaments is None
    item.header.flags.open = picks.filaments is not None
    item.header.pdrawsize = IMOD_SPHERE
    item.update_sizes()
    model = imodmodel.ImodModel(objects=[item])
    model.update_sizes()
    model.header.name = note
    model.header.zmax, model.header.ymax, model.header.xmax = volume.shape
    with staged(path) as partial:
        model.to_file(partial)
