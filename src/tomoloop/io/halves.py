"""Finding the files that belong together: halves, or a tomogram and its denoised version."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.io.pairing import pair
from tomoloop.io.volumes import Source, find_volumes, name_of
from tomoloop.settings.denoising import HalvesSettings

HALF = re.compile(r"[\W_]?(?<![a-z])(even|evn|odd|half[_-]?[012ab])(?![a-z\d])", re.IGNORECASE)


@dataclass(frozen=True)
class Files:
    """One tomogram: a whole reconstruction, or two versions of it."""

    name: str
    sources: tuple[Source, ...]

    def __str__(self) -> str:
        return " + ".join(map(str, self.sources))

    @property
    def data_set(self) -> Path | None:
        return _folder(self.sources[0])

    @property
    def whole(self) -> Path:
        """A path with the tomogram's name in its data set, to pair other files with."""
        return (self.data_set or Path()) / f"{self.name}.mrc"


def find_inputs(settings: HalvesSettings) -> list[Files]:
    if bool(settings.data) == bool(settings.even or settings.odd):
        raise TomoloopError("Give either halves with --even and --odd, or tomograms with --data.")
    if settings.data:
        return [Files(name_of(source), (source,)) for source in find_volumes(settings.data)]
    return find_halves(settings.even, settings.odd)


def find_halves(even: Sequence[Any], odd: Sequence[Any]) -> list[Files]:
    if not (even and odd):
        raise TomoloopError("Halves come in pairs. Give both --even and --odd.")
    evens, odds = find_volumes(even), find_volumes(odd)
    pairs = find_pairs(evens, odds, "odd half", "--even and --odd")
    if spare := [source for source in odds if all(source is not one[1] for one in pairs)]:
        raise TomoloopError(f"{spare[0]} has no even half. Add that, or leave this one out.")
    return [Files(_whole_name(one[0]), one) for one in pairs]


def find_pairs(
    firsts: Sequence[Source], seconds: Sequence[Source], what: str, flags: str
) -> list[tuple[Source, Source]]:
    """Where data sets reuse names, their folders pair in the order that they were given."""
    files = {second.resolve() for second in seconds if isinstance(second, Path)}
    if both := [first for first in firsts if isinstance(first, Path) and first.resolve() in files]:
        raise TomoloopError(
            f"{both[0]} is in both {flags}. Give two different files, "
            "with globs such as '*_even.mrc' if they share a folder."
        )
    groups = [(list(firsts), list(seconds))]
    if len(set(map(name_of, firsts))) < len(firsts):
        ours, theirs = _by_folder(firsts), _by_folder(seconds)
        groups = list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else groups
    return [
        found for one, other in groups for found in zip(one, pair(one, other, what), strict=True)
    ]


def _whole_name(half: Source) -> str:
    """TS_01 for TS_01_even.mrc, and for TS_01/even.mrc."""
    folder = _folder(half)
    return HALF.sub("", name_of(half)).strip("_-. ") or (folder and folder.name) or "tomogram"


def _folder(source: Source) -> Path | None:
    path = source if isinstance(source, Path) else source.path
    return path and path.absolute().parent


def _by_folder(sources: Sequence[Source]) -> list[list[Source]]:
    folders: dict[Path | None, list[Source]] = {}
    for source in sources:
        folders.setdefault(_folder(source), []).append(source)
    return list(folders.values())
