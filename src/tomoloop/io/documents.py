"""Small text files: versioned JSON, TOML settings and CSV tables."""

import csv
import io
import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, ValidationError

from tomoloop.errors import TomoloopError
from tomoloop.io.atomic import write_text
from tomoloop.io.guards import reading
from tomoloop.settings import Settings

SETTINGS_VERSION = 1
FORMULA = ("=", "+", "-", "@", "\t", "\r")


class Document(BaseModel):
    """A JSON format of ours. Subclasses raise `newest_version` when they change."""

    model_config = ConfigDict(allow_inf_nan=False)
    kind: ClassVar[str]
    newest_version: ClassVar[int] = 1
    format_version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_text(path), path)

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        return cls.check(parse_json(text, path), path)

    @classmethod
    def check(cls, values: Mapping[str, Any], path: Path) -> Self:
        _check_version(path, values, cls.newest_version)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise TomoloopError(f"{path} is not a valid {cls.kind} ({cause}). Correct or restore it.")

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2, exclude_none=True) + "\n")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TomoloopError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path) -> dict[str, Any]:
    with reading(path, "a JSON object", "Correct or restore it."):
        return {**json.loads(text)}


def read_settings(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise TomoloopError(
            f"{path} is not valid TOML: {error}. Correct that line. "
            "A Windows path needs 'single quotes'."
        ) from None
    _check_version(path, values, SETTINGS_VERSION)
    return {key.replace("-", "_"): v for key, v in values.items() if key != "format_version"}


def write_settings(path: Path, settings: Settings, exclude: set[str] | None = None) -> None:
    values = settings.model_dump(mode="json", exclude_none=True, exclude=exclude)
    write_text(path, tomli_w.dumps({"format_version": SETTINGS_VERSION, **values}))


def write_table(
    path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] = ()
) -> None:
    """`columns` come first, even if no row has them."""
    rows = list(rows)
    columns = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column, "")) for column in columns] for row in rows)
    write_text(path, text.getvalue())


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run such a name as a formula.
    if isinstance(value, str) and value.startswith(FORMULA):
        return "'" + value
    return value


def cell_text(cell: str) -> str:
    """The text that `write_table` was given."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA) else cell


def _check_version(path: Path, values: Mapping[str, Any], known: int) -> None:
    version = values.get("format_version", known)
    if not isinstance(version, int):
        raise TomoloopError(f"{path} has the format_version {version!r}. Write a whole number.")
    if version > known:
        raise TomoloopError(
            f"{path} has format version {version}, and this tomoloop reads up to {known}. "
            "Upgrade tomoloop."
        )
