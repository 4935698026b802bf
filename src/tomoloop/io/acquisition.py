"""Each tomogram's tilt range and defocus, from flags, .tlt files or a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.io.centres import tomogram_names
from tomoloop.io.documents import read_text
from tomoloop.io.pairing import pair
from tomoloop.io.paths import expand
from tomoloop.io.tables import numbers, read_table
from tomoloop.settings import Settings
from tomoloop.settings.types import Defocus, TiltRange

TILT_SUFFIXES = (".tlt", ".rawtlt")


class Acquisition(Settings):
    tilt_range: TiltRange | None = None
    defocus: Defocus | None = None


def acquisitions(
    names: Sequence[str], common: Acquisition, table: Path | None, tilt_files: Sequence[Any] = ()
) -> list[Acquisition]:
    """What a file says about a tomogram counts before what is `common` to all."""
    tomograms = [Path(f"{name}.mrc") for name in dict.fromkeys(names)]
    found = dict.fromkeys(tomograms, common)

    def learn(tomogram: Path, values: dict[str, Any], source: Path) -> None:
        try:
            found[tomogram] = Acquisition.parse(values, dict(found[tomogram]))
        except TomoloopError as error:
            raise TomoloopError(f"{source}, for {tomogram.stem}: {error}") from None

    if table:
        rows = _rows(table)
        what = f"row in {table}"
        for tomogram, row in zip(tomograms, pair(tomograms, list(rows), what, False), strict=True):
            learn(tomogram, rows[Path(str(row))], table)
    if files := [file for item in tilt_files for file in expand(Path(item), TILT_SUFFIXES)]:
        # IMOD leaves both kinds side by side, and the refined angles are those that it used.
        files = [f for f in files if f.suffix != ".rawtlt" or f.with_suffix(".tlt") not in files]
        partners = files * len(tomograms) if len(files) == 1 and len(tomograms) == 1 else None
        for tomogram, file in zip(
            tomograms, partners or pair(tomograms, files, "tilt file"), strict=True
        ):
            learn(tomogram, {"tilt_range": _extremes(Path(str(file)))}, Path(str(file)))
    return [found[Path(f"{name}.mrc")] for name in names]


def _rows(path: Path) -> dict[Path, dict[str, Any]]:
    table, _ = read_table(path, ["tomogram", "tilt_min", "tilt_max"], ["tomogram", "defocus"])
    names = tomogram_names(table["tomogram"])
    if twice := [name for name in names if names.count(name) > 1]:
        raise TomoloopError(f"{path} lists {twice[0]} twice. Keep one row for each tomogram.")
    columns = {}
    if {"tilt_min", "tilt_max"} <= set(table):
        columns["tilt_range"] = numbers(table, ["tilt_min", "tilt_max"], path).tolist()
    if "defocus" in table:
        columns["defocus"] = numbers(table, ["defocus"], path)[:, 0].tolist()
    return {
        Path(f"{name}.mrc"): {key: values[row] for key, values in columns.items()}
        for row, name in enumerate(names)
    }


def _extremes(path: Path) -> tuple[float, float]:
    try:
        angles = [float(word.replace(",", ".")) for word in read_text(path).split()]
        return min(angles), max(angles)
    except ValueError:
        raise TomoloopError(f"{path} is not a list of angles. Put one on each line.") from None
