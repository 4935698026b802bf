"""Bringing label files into a project, as annotations or as a reference to score against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region
from tomoloop.io.arrays import Voxels
from tomoloop.io.labels import FEATURE, IGNORE, LabelVolume, files_of_feature, mask_of
from tomoloop.io.models import Arrays, ModelCard, write_model
from tomoloop.io.project.document import (
    PAINTED_IGNORE,
    UNPAINTED,
    Box,
    ProjectFile,
    Reference,
    TomogramEntry,
)
from tomoloop.io.project.edits import owners
from tomoloop.io.project.folder import Project
from tomoloop.io.project.paint import BLOCK
from tomoloop.io.volumes import Source, find_volumes
from tomoloop.settings import LabelSettings


@dataclass(frozen=True)
class Found:
    """One feature of one tomogram, in a label file."""

    entry: TomogramEntry
    feature: str
    labels: LabelVolume
    values: list[int]
    ignore_label: int | None


def find_labels(
    project: Project, settings: LabelSettings, current: TomogramEntry
) -> Job[list[Found]]:
    """Check every file before anything is changed."""
    features, files = settings.features, find_volumes(settings.labels)
    if not features:
        raise TomoloopError("Say what the labels show, with --feature or --classes.")
    found = []
    opened: dict[Source, LabelVolume] = {}
    for feature in features:
        one_each = settings.classes or len(features) == 1
        own = files if one_each else files_of_feature(files, feature, features)
        if not own:
            raise TomoloopError(f"No file has {feature} in its name. Use --classes, or rename one.")
        for file, entry in zip(own, owners(project, own, current), strict=True):
            yield Progress(f"Reading the labels of {entry.name}", len(opened) / len(files))
            if file not in opened:
                opened[file] = LabelVolume.read(file, project.volume(entry))
            values = opened[file].values_of(feature, settings)
            found.append(Found(entry, feature, opened[file], values, settings.ignore_label))
        if not any(one.values for one in found if one.feature == feature):
            raise TomoloopError(f"These files hold no {feature}. Check their values and --classes.")
    return found


def paint_labels(project: Project, found: Sequence[Found]) -> Job[None]:
    """Copy labels into the voxels that are not painted yet. Their features must exist."""
    for number, one in enumerate(found):
        paint, value = project.paint(one.entry), project.document.feature(one.feature).value
        mask, clashes = mask_of(one.labels.volume.data, one.values, one.ignore_label), 0
        for slab in Region.of(one.entry.shape).slabs(BLOCK[0] * mask.shape[1] * mask.shape[2]):
            old, labels = paint[slab.index], mask[slab.index]
            new = (labels == FEATURE) * np.uint8(value) + (labels == IGNORE) * np.uint8(
                PAINTED_IGNORE
            )
            clashes += int(((labels == FEATURE) & (old != UNPAINTED) & (old != value)).sum())
            paint[slab.index] = np.where(old == UNPAINTED, new, old)
            paint.save()
            yield Progress(
                f"Importing {one.feature}", (number + slab.stop[0] / mask.shape[0]) / len(found)
            )
        if clashes:
            yield Notice(
                f"{one.entry.name}: {clashes} voxels of {one.feature} keep their earlier paint, "
                "since a voxel holds one label.",
                warning=True,
            )


def with_whole_volume_boxes(document: ProjectFile, found: Sequence[Found]) -> ProjectFile:
    for name in dict.fromkeys(one.entry.name for one in found):
        entry = document.tomogram(name)
        features = tuple(one.feature for one in found if one.entry.name == name)
        box = Box(kind="volume", features=features, start=(0, 0, 0), size=entry.shape)
        document = document.with_tomogram(name, boxes=tuple(dict.fromkeys([*entry.boxes, box])))
    return document


def with_references(project: Project, found: Sequence[Found]) -> ProjectFile:
    document = project.document
    for one in found:
        assert one.labels.volume.path
        file = project.link(one.labels.volume.path)
        reference = Reference(file=file, values=tuple(one.values), ignore_label=one.ignore_label)
        references = {**document.tomogram(one.entry.name).references, one.feature: reference}
        document = document.with_tomogram(one.entry.name, references=references)
    return document


def reference_mask(project: Project, entry: TomogramEntry, feature: str) -> Voxels:
    reference = entry.references[feature]
    labels = LabelVolume.read(project.resolve(reference.file), project.volume(entry))
    return mask_of(labels.volume.data, reference.values, reference.ignore_label)


def add_model(
    project: Project, name: str, card: ModelCard, arrays: Arrays
) -> tuple[str, list[str]]:
    """Copy a model in as a run. Returns the run's name and the model's features."""
    card.require("segment")
    if project.run_folder(name).exists():
        name = project.new_run_name(name)
    write_model(project.run_folder(name) / f"{name}.safetensors", card, arrays)
    return name, card.features
