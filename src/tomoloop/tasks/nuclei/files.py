"""The masks and results that belong to an image."""

from collections.abc import Sequence
from pathlib import Path

from tomoloop.events import Job, Notice
from tomoloop.io.pictures import find_masks
from tomoloop.io.volumes import Source
from tomoloop.settings.images import NucleusMasks

INSTANCES, TYPES, TABLE = "__instances.tif", "__types.tif", "__nuclei.csv"


def result_paths(folder: Path, name: str) -> tuple[Path, ...]:
    return tuple(folder / f"{name}{ending}" for ending in (INSTANCES, TYPES, TABLE))


def pair_masks(
    images: Sequence[Source], settings: NucleusMasks, first: Source
) -> Job[list[tuple[Source, Source | None]]]:
    """Each image's instances, and its types if given. The notice calls the first image `first`."""
    numbered = find_masks(images, settings.instances, "instance mask")
    typed: Sequence[Source | None] = [None] * len(images)
    if settings.types:
        typed = find_masks(images, settings.types, "type mask")
    more = ", and so on." if len(images) > 1 else ""
    yield Notice(f"{first} + {numbered[0]}{more}")
    return list(zip(numbered, typed, strict=True))
