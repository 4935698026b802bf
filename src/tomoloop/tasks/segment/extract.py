"""Tomograms and labels to a training set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomoloop.engine.batch import protect_inputs
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape, Vector, as_vector, format_shape
from tomoloop.io.centres import Points, centres_for
from tomoloop.io.labels import FEATURE, IGNORE, LabelVolume, pair_labels, summarise
from tomoloop.io.pairing import pair
from tomoloop.io.training_sets import MAIN, check_output, new_set
from tomoloop.io.volume import Volume, Voxels, require_same_shape, turned_about_x
from tomoloop.io.volumes import Source, find_volumes, open_source, require_distinct_names
from tomoloop.settings import ExtractSettings
from tomoloop.tasks.segment import boxes
from tomoloop.tasks.tomogram import Tomogram, upright, with_true_voxel_size

MAX_SHARE_OUTSIDE = 0.2


@dataclass(frozen=True)
class _Inputs:
    """One tomogram with all that belongs to it."""

    source: Source
    labels: dict[str, Source]
    flavours: dict[str, Source]


def extract(settings: ExtractSettings) -> Job[Path]:
    inputs = _pair_inputs(settings)
    for one in inputs:
        partners = dict.fromkeys(map(str, [*one.labels.values(), *one.flavours.values()]))
        yield Notice(f"{one.source} + {', '.join(partners)}")
    volumes = [with_true_voxel_size(open_source(one.source), settings) for one in inputs]
    voxel_size = common_voxel_size([upright(volume, settings) for volume in volumes], settings)
    tomograms = [Tomogram(volume, settings, voxel_size) for volume in volumes]
    centres = centres_for(volumes, settings.boxes, settings.boxes_apix) if settings.boxes else None
    default_size = boxes.covering_size if centres is None else boxes.centred_size
    size = settings.size or default_size([tomogram.shape for tomogram in tomograms])

    holding: Counter[str | None] = Counter()
    total = 0
    with new_set(settings.output, settings.features, voxel_size) as add:
        for number, (one, tomogram) in enumerate(zip(inputs, tomograms, strict=True)):
            yield from tomogram.notices()
            masks = yield from _masks(one, volumes[number], settings)
            flavours = {MAIN: tomogram} | {
                name: flavour_of(volumes[number], open_source(source), settings, voxel_size)
                for name, source in one.flavours.items()
            }
            if centres is None:
                regions = yield from _cover(tomogram, masks, size, settings.max_boxes)
            else:
                regions = yield from _centre(tomogram, centres[number], size, settings.rotate_x)
            for index, region in enumerate(regions):
                example = boxes.cut(f"{tomogram.volume.name}_{index:04d}", flavours, masks, region)
                labels = {feature: mask[...] for feature, mask in example.labels.items()}
                if any((mask != IGNORE).any() for mask in labels.values()):
                    add(example)
                    total += 1
                    holding.update([f for f, mask in labels.items() if FEATURE in mask] or [None])
                yield Progress("Extracting", (number + (index + 1) / len(regions)) / len(inputs))
        if missing := [feature for feature in settings.features if not holding[feature]]:
            if not total or len(missing) < len(settings.features) or settings.classes:
                raise TomoloopError(
                    f"No box holds any {' or '.join(missing)}. Check the labels' values against "
                    "--classes and --ignore-label, and that any --boxes lie on labels."
                )
            yield Notice("No box holds a feature: use this set only beside others.", warning=True)
    contents = ", ".join(f"{holding[f]} with {f}" for f in settings.features)
    yield Notice(
        f"Wrote {total} boxes of {format_shape(size)} to {settings.output}: "
        f"{contents}, {holding[None]} empty."
    )
    return settings.output


def common_voxel_size(volumes: Sequence[Volume], settings: ExtractSettings) -> Vector | None:
    """What was asked for or else, of the tomograms' own, the middle one."""
    sizes = sorted((v.voxel_size for v in volumes if v.voxel_size), key=lambda size: size[::-1])
    if settings.apix:
        return as_vector((settings.apix_z or settings.apix, settings.apix, settings.apix))
    if not sizes:
        return as_vector([settings.apix_z] * 3) if settings.apix_z else None
    z, _, x = sizes[len(sizes) // 2]
    return settings.apix_z or z, x, x


def flavour_of(
    main: Volume, other: Volume, settings: ExtractSettings, voxel_size: Vector | None
) -> Tomogram:
    """Denoisers often lose the header, so a flavour takes its tomogram's voxel size."""
    require_same_shape(other, main)
    return Tomogram(Volume(other.data, main.voxel_size, str(other)), settings, voxel_size)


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
            yield Notice(f"{file}: the values {summarise(others)} count as background.")
    masks = {f: opened[file].mask(f, settings) for f, file in inputs.labels.items()}
    return {f: turned_about_x(mask) if settings.rotate_x else mask for f, mask in masks.items()}


def _cover(
    tomogram: Tomogram, masks: Mapping[str, Voxels], size: Shape, limit: int
) -> Job[list[Region]]:
    regions = boxes.cover(tomogram.shape, size)
    if len(regions) <= limit:
        return regions
    zoom, bounds = (
        np.divide(tomogram.native_shape, tomogram.shape),
        Region.of(tomogram.native_shape),
    )
    supervised, foreground = [], []
    for number, region in enumerate(regions):
        labels = [mask[(region.scaled(zoom) & bounds).index] for mask in masks.values()]
        if any((mask != IGNORE).any() for mask in labels):
            supervised.append(region)
            foreground.append([np.count_nonzero(mask == FEATURE) for mask in labels])
        yield Progress(f"Surveying {tomogram.volume.name}", number / len(regions))
    if len(supervised) <= limit:
        return supervised
    yield Notice(
        f"{tomogram.volume.name}: taking {limit} of {len(supervised)} boxes (--max-boxes)."
    )
    return [supervised[index] for index in boxes.choose(np.array(foreground), limit)]


def _centre(tomogram: Tomogram, centres: Points, size: Shape, turned: bool) -> Job[list[Region]]:
    shape, name = tomogram.native_shape, tomogram.volume.name
    if turned:
        centres = np.stack([centres[:, 1], shape[1] - 1 - centres[:, 0], centres[:, 2]], axis=1)
    inside = ((centres >= -0.5) & (centres < np.subtract(shape, 0.5))).all(axis=1)
    if outside := int((~inside).sum()):
        problem = f"{outside} of the {len(centres)} box centres lie outside {name}"
        if outside > max(1, MAX_SHARE_OUTSIDE * len(centres)) or not inside.any():
            raise TomoloopError(
                f"{problem} ({format_shape(shape)}). If they count in other pixels than the "
                "tomogram's, give the size of those with --boxes-apix."
            )
        yield Notice(f"{problem} and are left out.", warning=True)
    resampled = (centres[inside] + 0.5) * np.divide(tomogram.shape, shape) - 0.5
    return list(dict.fromkeys(Region.around(centre, size) for centre in resampled))
