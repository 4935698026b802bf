"""Tables as spreadsheets save them."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.io.documents import read_text


def read_table(path: Path, *layouts: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Cells as text under lower-case headings, and the first of `layouts` whose columns it has."""
    lines = [line for line in read_text(path).splitlines() if line.strip(" \t,;")]
    lines = [line for line in lines if not line.startswith(("#", "sep="))]
    needs = f"Its first row must name the columns {', '.join(layouts[0])}."
    if not lines:
        raise TomoloopError(f"{path} is empty. {needs}")
    try:
        table = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=next((mark for mark in "\t;, " if mark in lines[0].strip()), ","),
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
            index_col=False,
        )
    except (ValueError, csv.Error) as error:
        raise TomoloopError(f"{path} is not a table ({error}). Save it again as CSV.") from None
    table = table.rename(columns=lambda name: name.strip().lower()).map(str.strip)
    for columns in layouts:
        if set(columns) <= set(table):
            return table, list(columns)
    raise TomoloopError(f"{path} starts with {lines[0]!r:.80}. {needs}")


def numbers(table: pd.DataFrame, columns: list[str], path: Path) -> NDArray[np.float64]:
    """(rows, columns), with a decimal point or comma."""
    text = table[columns].astype(str).replace(",", ".", regex=True)
    values: NDArray[np.float64] = text.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if len(bad := np.argwhere(~np.isfinite(values))):
        row, column = bad[0]
        raise TomoloopError(
            f"{path}: {columns[column]} in entry {row + 1} is {table[columns].iat[row, column]!r}, "
            "which is not a number. Correct or remove it."
        )
    return values.reshape(-1, len(columns))
