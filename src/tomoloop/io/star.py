"""STAR files, through starfile."""

import tempfile
from pathlib import Path

import pandas as pd
import starfile

from tomoloop.errors import TomoloopError
from tomoloop.io.atomic import write_text
from tomoloop.io.documents import read_text

NAME_COLUMNS = ["rlnTomoName", "rlnMicrographName"]


def read_tables(path: Path) -> list[pd.DataFrame]:
    """Every block as a table. Names stay text, even if they look like numbers."""
    stripped = map(str.strip, read_text(path).splitlines())
    lines = [line for line in stripped if line and not line.startswith("#")]
    starts = [number for number, line in enumerate(lines) if line.startswith("data_")]
    # starfile stumbles over comments, blank lines and empty blocks, and keeps one of each name.
    blocks = [lines[a + 1 : b] for a, b in zip(starts, [*starts[1:], None], strict=False)]
    filled = (block for block in blocks if any(line.startswith("_") for line in block))
    text = "".join(
        f"data_{number}\n\n" + "\n".join(block) + "\n\n" for number, block in enumerate(filled)
    )
    with tempfile.TemporaryDirectory() as folder:
        (clean := Path(folder) / "clean.star").write_text(text, encoding="utf-8")
        try:
            found = starfile.read(clean, always_dict=True, parse_as_string=NAME_COLUMNS).values()
        except (ValueError, LookupError, TypeError) as error:
            raise TomoloopError(
                f"{path} is not a valid STAR file ({str(error).strip()}). "
                "Check that each row has one value for each column."
            ) from None
    return [block if isinstance(block, pd.DataFrame) else pd.DataFrame([block]) for block in found]


def write_table(path: Path, name: str, table: pd.DataFrame, comment: str) -> None:
    """`comment` takes the place of starfile's own."""
    _, text = starfile.to_string({name: table}).split("\n", 1)
    # starfile itself would write in the system's encoding, and with its line ends.
    write_text(path, f"# {comment}\n{text}")
