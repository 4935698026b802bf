"""A project's even and odd halves, which are flavours of their tomogram."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tomoloop.io.arrays import Converted, Voxels, mean_of
from tomoloop.io.halves import Files
from tomoloop.io.project import edits
from tomoloop.io.project.document import ProjectFile, TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.segmentations import OF_HALVES
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import read_volume

HALVES = ("even", "odd")


def has_halves(entry: TomogramEntry) -> bool:
    return all(half in entry.flavours for half in HALVES)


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


def denoiser_inputs(project: Project, teacher: str | None, whole: bool) -> dict[str, list[Volume]]:
    """The tomograms that have halves, or else `whole` ones. With a `teacher`, those that have that
    flavour, and the flavour as their targets."""
    entries = project.document.tomograms
    if teacher:
        chosen, flavours = (
            [e for e in entries if teacher in e.flavours],
            {"data": MAIN, "targets": teacher},
        )
    elif not whole and (halved := list(filter(has_halves, entries))):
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
    return replace(volume, data=Converted(volume.data, np.float32, lambda v: v * -1.0))


def denoised_from(project: Project, entry: TomogramEntry, flavour: str | None) -> Voxels:
    """What a result is compared with. Halves need not be on their tomogram's intensity scale."""
    stamp = project.volume(entry, flavour).stamp if flavour else None
    if has_halves(entry) and stamp and stamp.endswith(OF_HALVES):
        return mean_of([project.volume(entry, half).data for half in HALVES])
    return project.volume(entry).data
