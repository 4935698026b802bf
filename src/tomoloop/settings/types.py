"""Kinds of value that several settings share, each accepting the text that users type."""

import re
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from tomoloop.errors import TomoloopError


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def split_commas(value: Any) -> list[Any]:
    items = _as_list(value)
    return [
        part.strip() if isinstance(part, str) else part
        for item in items
        for part in (item.split(",") if isinstance(item, str) else [item])
    ]


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str | int):
        return value
    parts = re.split(r"\s*[xX×]\s*", str(value).strip())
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
    for entry in split_commas(value):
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


def _parse_tilt_range(value: Any) -> Any:
    parts = value.replace("−", "-").replace(",", " ").split() if isinstance(value, str) else value
    parts = _as_list(parts)
    return (-abs(float(parts[0])), abs(float(parts[0]))) if len(parts) == 1 else parts


def _check_tilt_range(tilts: tuple[float, float]) -> tuple[float, float]:
    low, high = sorted(tilts)
    if not -90 <= low <= 0 <= high <= 90 or high - low < 20:
        raise ValueError("give the lowest and highest tilt in degrees, such as -60,60")
    return low, high


def _check_defocus(defocus: float) -> float:
    if not 1000 <= defocus <= 1e6:
        raise ValueError("give the underfocus in Å, as a positive number: 4 µm is 40000")
    return defocus


def _parse_weights(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    entries = [str(entry).rpartition("=") for entry in split_commas(value)]
    if not all(name for name, *_ in entries):
        raise ValueError("write weights as membrane=2,ribosome=0.5")
    return {name.strip(): weight for name, _, weight in entries}


def _as_paths(value: Any) -> list[Any]:
    return [Path(v).expanduser() if isinstance(v, str | PathLike) else v for v in _as_list(value)]


def _only_paths(items: list[Any]) -> list[str]:
    files = (getattr(item, "path", item) for item in items)
    return [str(file) for file in files if isinstance(file, Path)]


Size = Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], BeforeValidator(_parse_size)]
Name = Annotated[str, Field(max_length=100), AfterValidator(_check_name)]
Feature = Annotated[Name, AfterValidator(_check_feature)]
Features = Annotated[list[Feature], BeforeValidator(split_commas)]
Classes = Annotated[dict[int, Feature], BeforeValidator(_parse_classes)]
Angstrom = Annotated[float, Field(gt=0, le=1e6)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]
Weight = Annotated[float, Field(ge=0, le=100)]
Weights = Annotated[dict[str, Weight], BeforeValidator(_parse_weights)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Locations = Annotated[list[Location], BeforeValidator(_as_list)]
# Files, folders, globs and .txt lists; from Python also arrays and `Volume`s.
Sources = Annotated[list[Any], BeforeValidator(_as_list)]
# Sources that a run's settings remember, as far as they are files.
Inputs = Annotated[list[Any], BeforeValidator(_as_paths), PlainSerializer(_only_paths)]
TiltRange = Annotated[
    tuple[float, float], BeforeValidator(_parse_tilt_range), AfterValidator(_check_tilt_range)
]
Defocus = Annotated[float, AfterValidator(_check_defocus)]
Flavours = Annotated[dict[Name, Sources], BeforeValidator(_parse_flavours)]
_DeviceText = Annotated[str, BeforeValidator(lambda value: ",".join(map(str, _as_list(value))))]
_ONE_DEVICE = "A CUDA device's number, mps or cpu. auto takes the fastest that is present."
_DEVICES = "CUDA devices such as 0 or 0,1,2,3, mps or cpu. auto takes one, the fastest."
Device = Annotated[_DeviceText, Field(description=_ONE_DEVICE)]
Devices = Annotated[_DeviceText, Field(description=_DEVICES)]


def require_feature_name(name: str, problem: str) -> None:
    try:
        TypeAdapter(Feature).validate_python(name)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise TomoloopError(f"{problem}: {cause}. Choose another name.") from None
