"""Tomograms and labels to a training set."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape, Vector, format_shape
from tomoloop.io.arrays import Voxels, turned_about_x
from tomoloop.io.centres import Points, centres_for, inside_volume
from tomoloop.io.labels import FEATURE, LabelVolume, pair_labels, summarise
from tomoloop.io.outputs import protect_inputs
from tomoloop.io.pairing import pair
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import MAIN, check_output, new_set
from tomoloop.io.volume import Volume, require_same_shape
from tomoloop.io.volumes import Source, find_volumes, open_source, require_distinct_names
from tomoloop.settings import ExtractSettings
from tomoloop.settings.base import flag
from tomoloop.tasks.flavours import matched
from tomoloop.tasks.segment import boxes
from tomoloop.tasks.segment.annotations import Annotations, annotated_voxel_size
from tomoloop.tasks.tomogram import Tomogram, common_voxel_size, upright, with_true_voxel_size

WITH_A_PROJECT = {"project", "output", "apix", "apix_z", "overwrite"}


@dataclass(frozen=True)
class _Inputs:
    """One tomogram with all that belongs to it."""

    source: Source
    labels: dict[str, Source]
    flavours: dict[str, Source]


def extract(settings: ExtractSettings) -> Job[Path]:
    if settings.project:
        return (yield from extract_project(Project(settings.project), settings))
    inputs = _pair_inputs(settings)
    for one in inputs:
        partners = dict.fromkeys(map(str, [*one.labels.values(), *one.flavours.values()]))
        yield Notice(f"{one.source} + {', '.join(partners)}")
    volumes = [with_true_voxel_size(open_source(one.source), settings) for one in inputs]
    voxel_size = common_voxel_size(
        [upright(volume, settings).voxel_size for volume in volumes], settings.apix, settings.apix_z
    )
    tomograms = [Tomogram(volume, settings).at(voxel_size) for volume in volumes]
    centres = centres_for(volumes, settings.boxes, settings.boxes_apix) if settings.boxes else None
    default_size = boxes.covering_size if centres is None else boxes.centred_size
    size = settings.size or default_size([tomogram.shape for tomogram in tomograms])

    holding: Counter[str] = Counter()
    total = empty = 0
    with new_set(settings.output, settings.features, voxel_size) as add:
        for number, (one, tomogram) in enumerate(zip(inputs, tomograms, strict=True)):
            yield from tomogram.resampling_notice()
            masks = yield from _masks(one, volumes[number], settings)
            flavours = {MAIN: tomogram}
            for name, source in one.flavours.items():
                flavours[name] = _flavour(
                    volumes[number], open_source(source), settings, voxel_size
                )
            for flavour in flavours.values():
                yield from flavour.notices()
            flavours, notices = matched(flavours)
            yield from notices
            if centres is None:
                regions = yield from boxes.cover_supervised(
                    tomogram, masks, Region.of(tomogram.shape), size, settings.max_boxes
                )
            else:
                regions = yield from _centre(tomogram, centres[number], size, settings.rotate_x)
            for index, region in enumerate(regions):
                example = boxes.cut(f"{tomogram.volume.name}_{index:04d}", flavours, masks, region)
                if boxes.is_supervised(example.labels.values()):
                    add(example)
                    shown = [f for f, mask in example.labels.items() if FEATURE in mask[...]]
                    holding.update(shown)
                    total += 1
                    if not shown:
                        empty += 1
                yield Progress("Extracting", (number + (index + 1) / len(regions)) / len(inputs))
        if missing := [feature for feature in settings.features if not holding[feature]]:
            if not total or len(missing) < len(settings.features) or settings.classes:
                raise TomoloopError(
                    f"No box holds any {' or '.join(missing)}. Check the labels' values against "
                    "--classes and --ignore-label, and that any --boxes lie on labels."
                )
            yield Notice("No box holds a feature: use this set only beside others.", warning=True)
    contents = ", ".join(f"{holding[f]} with {f}" for f in settings.features)
    written = f"{total} {'boxes' if total > 1 else 'box'} of {format_shape(size)}"
    yield Notice(f"Wrote {written} to {settings.output}: {contents}, {empty} empty.")
    return settings.output


def extract_project(project: Project, settings: ExtractSettings) -> Job[Path]:
    """Write the very boxes that training on the project would use."""
    if others := sorted(settings.model_fields_set - WITH_A_PROJECT):
        raise TomoloopError(f"{flag(others[0])} does not go with --project, which says it all.")
    check_output(settings.output, settings.overwrite)
    voxel_size = annotated_voxel_size(project, settings.apix, settings.apix_z)
    features = project.document.feature_names
    examples = yield from Annotations(project, features, voxel_size).examples()
    if not examples:
        raise TomoloopError(f"{project.folder} has no annotations. Paint or place boxes first.")
    with new_set(settings.output, features, voxel_size) as add:
        for number, example in enumerate(examples, 1):
            add(example)
            yield Progress("Writing", number / len(examples))
    yield Notice(f"Wrote {len(examples)} boxes to {settings.output}.")
    return settings.output


def _flavour(
    main: Volume, other: Volume, settings: ExtractSettings, voxel_size: Vector | None
) -> Tomogram:
    """Denoisers often lose the header, so a flavour takes its tomogram's voxel size."""
    require_same_shape(other, main)
    return Tomogram(replace(other, voxel_size=main.voxel_size), settings).at(voxel_size)


def _pair_inputs(settings: ExtractSettings) -> list[_Inputs]:
    if not (settings.data and settings.labels):
        raise TomoloopError("Give tomograms with --data and their labels with --labels.")
    if not settings.features:
        raise TomoloopError(
            "Say what the labels show: --feature NAME, or --classes 1=membrane,2=ribosome."
        )
    if MAIN in settings.flavour:
        raise TomoloopError(f"The flavour {MAIN} is --data itself. Choose another name.")
    check_output(settings.output, settings.overwrite)
    sources, files = find_volumes(settings.data), find_volumes(settings.labels)
    require_distinct_names(sources)
    if both := [str(source) for source in sources if source in files]:
        raise TomoloopError(
            f"{both[0]} is in both --data and --labels. Tell them apart with globs, "
            "such as --data '*_rec.mrc' --labels '*_mask.mrc'."
        )
    features = settings.features
    labels = {f: pair_labels(sources, files, f, features, settings) for f in features}
    flavours = {
        name: pair(sources, find_volumes(items), f"{name} flavour")
        for name, items in settings.flavour.items()
    }
    everything = [*sources, *files, *(file for found in flavours.values() for file in found)]
    protect_inputs(everything, list(settings.output.rglob("*")))
    return [
        _Inputs(
            source,
            {feature: found[i] for feature, found in labels.items()},
            {name: found[i] for name, found in flavours.items()},
        )
        for i, source in enumerate(sources)
    ]


def _masks(inputs: _Inputs, volume: Volume, settings: ExtractSettings) -> Job[dict[str, Voxels]]:
    opened = {
        file: LabelVolume.read(file, volume) for file in dict.fromkeys(inputs.labels.values())
    }
    for file, labels in opened.items():
        named = {0, settings.ignore_label, *settings.classes}
        if settings.classes and (others := [v for v in labels.values if v not in named]):
            yield Notice(f"{file}: counted as background: {summarise(others)}.")
    masks = {f: opened[file].mask(f, settings) for f, file in inputs.labels.items()}
    return {f: turned_about_x(mask) if settings.rotate_x else mask for f, mask in masks.items()}


def _centre(tomogram: Tomogram, centres: Points, size: Shape, turned: bool) -> Job[list[Region]]:
    shape, name = tomogram.native_shape, tomogram.volume.name
    if turned:
        centres = np.stack([centres[:, 1], shape[1] - 1 - centres[:, 0], centres[:, 2]], axis=1)
    if not len(centres):
        yield Notice(f"--boxes lists no centre in {name}.", warning=True)
    inside = inside_volume(centres, tomogram.volume)
    if outside := int((~inside).sum()):
        yield Notice(f"Left out {outside} box centres that lie outside {name}.", warning=True)
    resampled = (centres[inside] + 0.5) * np.divide(tomogram.shape, shape) - 0.5
    return list(dict.fromkeys(Region.around(centre, size) for centre in resampled))
