"""Each tomogram's tilt range and defocus, from flags, .tlt files or a table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tomoloop.errors import TomoloopError
from tomoloop.io.centres import tomogram_names
from tomoloop.io.documents import read_text
from tomoloop.io.halves import find_pairs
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
    tomograms: Sequence[Path],
    common: Acquisition,
    table: Path | None,
    tilt_files: Sequence[Any] = (),
) -> list[Acquisition]:
    """What a file says about a tomogram counts before what is `common` to all."""
    found = dict.fromkeys(tomograms, common)

    def learn(tomogram: Any, values: dict[str, Any], source: object) -> None:
        try:
            found[tomogram] = Acquisition.parse(values, dict(found[tomogram]))
        except TomoloopError as error:
            raise TomoloopError(f"{source}, for {tomogram.stem}: {error}") from None

    if table:
        rows: dict[Any, dict[str, Any]] = _rows(table)
        partners = pair(tomograms, list(rows), f"row in {table}", chosen=False)
        for tomogram, row in zip(tomograms, partners, strict=True):
            learn(tomogram, rows[row], table)
    if files := [file for item in tilt_files for file in expand(Path(item), TILT_SUFFIXES)]:
        # IMOD leaves both kinds side by side, and the refined angles are those that it used.
        files = [
            f for f in files if f.suffix.lower() != ".rawtlt" or f.with_suffix(".tlt") not in files
        ]
        for source, file in find_pairs(tomograms, files, "tilt file", "--data and --tilt-files"):
            learn(source, {"tilt_range": _extremes(Path(str(file)))}, file)
    return [found[tomogram] for tomogram in tomograms]


def _rows(path: Path) -> dict[Path, dict[str, Any]]:
    table, _ = read_table(path, ["tomogram", "tilt_min", "tilt_max"], ["tomogram", "defocus"])
    names = tomogram_names(table["tomogram"])
    if "" in names:
        raise TomoloopError(f"{path} has a row without a tomogram. Name it, or remove the row.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise TomoloopError(f"{path} lists {twice[0]} twice. Keep one row for each tomogram.")
    columns = {}
    if tilts := {"tilt_min", "tilt_max"} & set(table):
        if len(tilts) == 1:
            raise TomoloopError(f"{path} has only {min(tilts)}. Give tilt_min and tilt_max.")
        columns["tilt_range"] = numbers(table, ["tilt_min", "tilt_max"], path).tolist()
    if "defocus" in table:
        columns["defocus"] = numbers(table, ["defocus"], path)[:, 0].tolist()
    return {
        Path(f"{name}.mrc"): {key: values[row] for key, values in columns.items()}
        for row, name in enumerate(names)
    }


def _extremes(path: Path) -> tuple[float, float]:
    rows = (
        re.findall(r'[^\s;"]+', line.partition("#")[0]) for line in read_text(path).splitlines()
    )
    firsts = [first for row in rows if row and (first := row[0].rstrip(","))]
    if not firsts:
        raise TomoloopError(f"{path} is empty. Put one angle on each line.")
    table = pd.DataFrame({"the angle": firsts})
    table.attrs["decimal_comma"] = True  # No angle has thousands.
    angles = numbers(table, ["the angle"], path)
    return float(angles.min()), float(angles.max())
