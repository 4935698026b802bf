"""A project's even and odd halves, which are flavours of their tomogram."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region
from tomoloop.io.arrays import Computed, Converted
from tomoloop.io.halves import Files, find_halves
from tomoloop.io.pairing import candidates
from tomoloop.io.project import edits
from tomoloop.io.project.document import ProjectFile, TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume, require_same_shape
from tomoloop.io.volumes import open_source, read_volume, write_volume

HALVES = ("even", "odd")


def has_halves(entry: TomogramEntry) -> bool:
    return all(half in entry.flavours for half in HALVES)


def find_wholes(
    project: Project, even: Sequence[Path], odd: Sequence[Path]
) -> Job[dict[Path, Files]]:
    """The tomogram of each pair of halves. Where the project has none, their mean is saved."""
    pairs, entries = find_halves(even, odd), project.document.tomograms
    wholes: dict[Path, Files] = {}
    for files, fits in zip(
        pairs, candidates([p.name for p in pairs], [e.name for e in entries]), strict=True
    ):
        yield Progress("Adding halves", len(wholes) / len(pairs))
        first, second = map(open_source, files.sources)
        require_same_shape(second, first)
        if len(fits) == 1:
            require_same_shape(first, project.volume(entries[fits[0]]))
            whole = project.resolve(entries[fits[0]].file)
        else:
            whole = project.folder / "tomograms" / f"{files.name}.mrc"
            if whole.exists():
                raise TomoloopError(f"The project already has {whole}. Rename {first}.")

            def mean(part: Region, halves: Any = (first, second)) -> Any:
                return sum(np.asarray(half.data[part.index], np.float32) for half in halves) / 2

            write_volume(whole, replace(first, data=Computed(first.shape, np.float32, mean)))
        if wholes.setdefault(whole, files) is not files:
            raise TomoloopError(
                f"Both {wholes[whole]} and {files} are named as halves of {whole}. Give one pair."
            )
        yield Notice(f"{whole.name} = {files}")
    return wholes


def with_halves(project: Project, wholes: dict[Path, Files]) -> ProjectFile:
    document = project.document
    for path, files in wholes.items():
        volume = read_volume(path)
        document = edits.with_tomogram(project, document, volume)
        links = {
            half: project.link(Path(str(s))) for half, s in zip(HALVES, files.sources, strict=True)
        }
        document = document.with_tomogram(
            volume.name, flavours={**document.tomogram(volume.name).flavours, **links}
        )
    return document


def denoiser_inputs(project: Project, teacher: str | None) -> dict[str, list[Volume]]:
    """The tomograms that have halves, or else single maps. With a `teacher`, those that have that
    flavour, and the flavour as their targets."""
    entries = project.document.tomograms
    if teacher:
        chosen, flavours = (
            [e for e in entries if teacher in e.flavours],
            {"data": MAIN, "targets": teacher},
        )
    elif halved := list(filter(has_halves, entries)):
        chosen, flavours = halved, {half: half for half in HALVES}
    else:
        chosen, flavours = list(entries), {"data": MAIN}
    return {
        key: [_as_shown(project, e, flavour) for e in chosen] for key, flavour in flavours.items()
    }


def _as_shown(project: Project, entry: TomogramEntry, flavour: str) -> Volume:
    volume = project.volume(entry, flavour)
    if not entry.invert:
        return volume
    return replace(volume, data=Converted(volume.data, np.float32, lambda v: v * -1.0), path=None)
