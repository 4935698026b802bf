"""Tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.io.documents import cell_text, read_text
from tomoloop.io.guards import reading


def read_table(path: Path, *layouts: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Cells as text under lower-case headings, and the first of `layouts` whose columns it has."""
    lines = [line for line in read_text(path).split("\n") if not line.startswith(("#", "sep="))]
    first = next((line.strip() for line in lines if line.strip(' \t,;"')), "")
    needs = f"Its first row must name the columns {', '.join(layouts[0])}."
    if not first:
        raise TomoloopError(f"{path} is empty. {needs}")
    separator = next((mark for mark in "\t;, " if mark in first), ",")
    with reading(path, "a table", "Save it again as CSV."):
        cells = csv.reader(
            io.StringIO("\n".join(lines)), delimiter=separator, skipinitialspace=True
        )
        headings, *rows = filter(any, ([cell_text(cell.strip()) for cell in row] for row in cells))
    known = {_letters(name): name for layout in layouts for name in layout}
    headings = [known.get(_letters(heading), heading.lower()) for heading in headings]
    columns = next((list(one) for one in layouts if set(one) <= set(headings)), None)
    if columns is None:
        raise TomoloopError(f"{path} starts with {first!r:.80}. {needs}")
    if twice := [name for name in columns if headings.count(name) > 1]:
        raise TomoloopError(f"{path} has two columns called {twice[0]}. Keep one.")
    for number, row in enumerate(rows, 1):
        if any(row[len(headings) :]):
            raise TomoloopError(
                f"{path}: entry {number} has more cells than there are headings. "
                f"Put quotes around any cell that holds {separator!r}."
            )
    records = [dict(zip_longest(headings, row[: len(headings)], fillvalue="")) for row in rows]
    table = pd.DataFrame(records, columns=list(dict.fromkeys(headings)), dtype=str)
    table.attrs["decimal_comma"] = separator == ";"
    return table, columns


def _letters(heading: str) -> str:
    """The same for tilt_min, Tilt Min and TiltMin."""
    return re.sub(r"[\s_-]", "", heading.lower())


def numbers(table: pd.DataFrame, columns: list[str], path: Path) -> NDArray[np.float64]:
    """(rows, columns), with a decimal point or comma."""
    text = pd.Series(table[columns].to_numpy(str).ravel(), dtype=str)
    plain = text.str.replace(",", ".").str.replace("−", "-")
    values: NDArray[np.float64] = pd.to_numeric(plain, errors="coerce").to_numpy(float)
    for bad, cause in (
        (~np.isfinite(values), "is not a number. Correct or remove it"),
        (_maybe_thousands(text, table), "may mark thousands or decimals. Write 1234 or 1.234"),
    ):
        if bad.any():
            row, column = divmod(int(bad.argmax()), len(columns))
            raise TomoloopError(
                f"{path}: {columns[column]} in entry {row + 1} is "
                f"{text[int(bad.argmax())]!r}, which {cause}."
            )
    return values.reshape(-1, len(columns))


def _maybe_thousands(text: pd.Series, table: pd.DataFrame) -> NDArray[np.bool_]:
    """1,234 unless something shows that commas are decimal, and 1.234 if something does."""
    commas: NDArray[np.bool_] = text.str.contains(",").to_numpy(bool)
    if not commas.any():
        return commas
    grouped = text.str.fullmatch(r"[-−+]?[1-9]\d{0,2}[.,]\d{3}").to_numpy(bool)
    decimal_comma = bool(table.attrs.get("decimal_comma") or (commas & ~grouped).any())
    return np.asarray(grouped & (commas != decimal_comma))
