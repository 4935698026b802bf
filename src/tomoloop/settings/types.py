"""Kinds of value that several settings share, each accepting the text that users type."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _split_commas(value: Any) -> list[Any]:
    items = _as_list(value)
    return [
        part.strip() if isinstance(part, str) else part
        for item in items
        for part in (item.split(",") if isinstance(item, str) else [item])
    ]


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    parts = re.split(r"\s*[xX×]\s*", value.strip())
    if len(parts) not in (1, 3) or not all(part.isdecimal() for part in parts):
        raise ValueError("write a size as ZxYxX, such as 64x96x96")
    return parts * (3 // len(parts))


def _check_name(name: str) -> str:
    if not name or name != name.strip(". ") or re.search(r'[\\/:*?"<>|\x00-\x1f]', name):
        raise ValueError(
            'names become file names, so they cannot be empty, hold \\ / : * ? " < > |, '
            "or start or end with a dot or a space"
        )
    return name


def _check_feature(name: str) -> str:
    if "__" in name or name.startswith("_"):
        raise ValueError("a feature cannot hold __ or start with _, which mark it in file names")
    return name


def as_feature(name: str) -> str:
    """A model's name, made fit to name its one feature."""
    return re.sub("_+", "_", name).lstrip("_")


def _parse_classes(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    classes: dict[int, str] = {}
    for entry in _split_commas(value):
        match = re.fullmatch(r"(-?\d{1,5})(?:-(\d{1,5}))?\s*=\s*(.+)", str(entry))
        if not match:
            raise ValueError("write classes as 1=membrane,2=ribosome or 1-80=vesicle")
        for label in range(int(match[1]), int(match[2] or match[1]) + 1):
            if classes.setdefault(label, match[3]) != match[3]:
                raise ValueError(f"the value {label} has two names")
    return classes


def _parse_flavours(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    flavours: dict[str, list[str]] = {}
    name = None
    for word in map(str, _as_list(value)):
        if match := re.fullmatch(r"([\w-]+)=(.+)", word):
            name, word = match.groups()
        if name is None:
            raise ValueError("write a flavour as NAME=PATH")
        flavours.setdefault(name, []).append(word)
    return flavours


Size = Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], BeforeValidator(_parse_size)]
Name = Annotated[str, Field(max_length=100), AfterValidator(_check_name)]
Feature = Annotated[Name, AfterValidator(_check_feature)]
Features = Annotated[list[Feature], BeforeValidator(_split_commas)]
Classes = Annotated[dict[int, Feature], BeforeValidator(_parse_classes)]
Angstrom = Annotated[float, Field(gt=0, le=1e6)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Locations = Annotated[list[Location], BeforeValidator(_as_list)]
# Files, folders, globs and .txt lists; from Python also arrays and `Volume`s.
Sources = Annotated[list[Any], BeforeValidator(_as_list)]
Flavours = Annotated[dict[Name, Sources], BeforeValidator(_parse_flavours)]
Device = Annotated[str, BeforeValidator(str)]
