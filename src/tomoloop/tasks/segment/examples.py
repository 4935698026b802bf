"""From training sets on disk to one list of examples at one voxel size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape, Vector, as_shape
from tomoloop.io.arrays import OnDisk, Voxels, fits_in_memory
from tomoloop.io.training_sets import UNNAMED, Example, TrainingSet, find_sets, read_set
from tomoloop.io.volume import Volume
from tomoloop.ops.normalise import LIMIT, SAMPLE_SLICES, Normalisation, measure
from tomoloop.ops.resample import Resampler, resampled_shape
from tomoloop.ranks import on_this_machine
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment import normalisation
from tomoloop.tasks.segment.boxes import resample_labels

CHECKED_BOXES = 8
AS_STORED = Normalisation(0, 1)


@dataclass(frozen=True)
class Examples:
    items: list[Example]
    features: list[str]
    voxel_size: Vector | None
    normalizations: set[str | None]
    """What the sets' metadata say."""


def load_examples(
    paths: Sequence[Path], settings: TrainSettings, default_feature: str, model_size: Vector | None
) -> Job[Examples]:
    """`model_size` is the voxel size of a model that is being fine-tuned."""
    sets = [read_set(path) for path in find_sets(paths)]
    voxel_size = _voxel_size(sets, settings.apix, model_size)
    unnamed = _name_for_unnamed(sets, default_feature)
    items = []
    for one in sets:
        own_size = one.metadata.voxel_size
        if own_size and voxel_size and not np.allclose(own_size, voxel_size, rtol=0.01):
            yield Notice(f"{one.path} is resampled from {own_size[2]:g} to {voxel_size[2]:g} Å.")
        by_box = yield from normalisation.by_box(settings, one)
        yield from _check_images(one, by_box)
        items += [_prepare(example, one, voxel_size, unnamed, by_box) for example in one.examples]
    items = _merge_twins(items)

    needed = bytes_in_memory(items)
    if settings.cache or fits_in_memory(needed * on_this_machine(settings.gpu)):
        for index, example in enumerate(items):
            items[index] = in_memory(example)
            yield Progress("Loading boxes", (index + 1) / len(items))
    else:
        yield Notice(f"The boxes ({needed / 2**30:.1f} GB) stay on disk, which is slower.")
    features = list(dict.fromkeys(feature for example in items for feature in example.labels))
    return Examples(items, features, voxel_size, {one.metadata.normalization for one in sets})


def typical_shape(examples: Sequence[Example]) -> Shape:
    return as_shape(np.median([example.shape for example in examples], axis=0))


def bytes_in_memory(examples: Sequence[Example]) -> int:
    return sum(math.prod(e.image.shape) * (2 * len(e.images) + len(e.labels)) for e in examples)


def in_memory(example: Example) -> Example:
    return replace(
        example,
        images={key: _half(image[...]) for key, image in example.images.items()},
        labels={feature: labels[...] for feature, labels in example.labels.items()},
    )


def _half(values: NDArray[Any]) -> NDArray[np.float16]:
    return torch.from_numpy(np.ascontiguousarray(values)).half().numpy()


def _voxel_size(
    sets: Sequence[TrainingSet], apix: float | None, model_size: Vector | None
) -> Vector | None:
    known = [one.metadata.voxel_size for one in sets if one.metadata.voxel_size]
    size = model_size or (known[0] if known else None)
    if apix:
        return (size[0] * apix / size[2] if size else apix, apix, apix)
    if size and (unknown := [one.path for one in sets if not one.metadata.voxel_size]):
        raise TomoloopError(
            f"{unknown[0]} has no voxel size, while the rest is at {size[2]:g} Å. Give its voxel "
            "size with --apix, or extract it again with --override-header-apix."
        )
    return size


def _name_for_unnamed(sets: Sequence[TrainingSet], default: str) -> str:
    features = [{feature for e in one.examples for feature in e.labels} for one in sets]
    named = sorted(set().union(*features) - {UNNAMED})
    for one, own in zip(sets, features, strict=True):
        if UNNAMED in own and len(named) > 1:
            raise TomoloopError(
                f"{one.path} does not say which of {', '.join(named)} it labels. "
                f"Rename its y folder, to y_{named[0]} for example."
            )
    return named[0] if named else default


def _prepare(
    example: Example, of: TrainingSet, voxel_size: Vector | None, unnamed: str, by_box: bool
) -> Example:
    shape = resampled_shape(example.shape, of.metadata.voxel_size, voxel_size)

    def image(stored: Voxels) -> OnDisk:
        scale = _own_scale(stored) if by_box else AS_STORED
        load = partial(_load_image, stored, scale, shape)
        return OnDisk((*stored.shape[:-3], *shape), np.float16, load)

    def labels(stored: Voxels) -> OnDisk:
        return OnDisk(
            shape, np.uint8, lambda: resample_labels(stored[...], shape, Region.of(shape))
        )

    return Example(
        f"{of.path.resolve().name}/{example.name}",
        {flavour: image(stored) for flavour, stored in example.images.items()},
        {feature or unnamed: labels(stored) for feature, stored in example.labels.items()},
        example.place,
    )


def _check_images(of: TrainingSet, by_box: bool) -> Iterator[Notice]:
    """By a sample of the boxes."""
    sample = of.examples[:: math.ceil(len(of.examples) / CHECKED_BOXES)]
    values = np.concatenate([example.image[...].ravel()[::7] for example in sample])
    finite = values[np.isfinite(values)]
    if not finite.size or finite.min() == finite.max():
        raise TomoloopError(
            f"The images of {of.path} are constant, or not finite. Extract it again."
        )
    if not by_box and (typical := np.median(np.abs(finite))) > LIMIT / 2:
        raise TomoloopError(
            f"{of.path} is taken to be normalised, but its values are around {typical:.3g}. "
            "Extract it again, or use --normalization local."
        )
    if finite.size < values.size:
        yield Notice(f"{of.path} holds NaN or infinite voxels, which count as the mean.", True)


def _own_scale(stored: Voxels) -> Normalisation:
    slices = Volume(stored[...].reshape(-1, *stored.shape[-2:])).sample(SAMPLE_SLICES)
    return measure(slices) or AS_STORED


def _load_image(stored: Voxels, scale: Normalisation, shape: Shape) -> NDArray[np.float16]:
    values = torch.from_numpy(scale.apply(stored[...])).reshape(-1, *stored.shape[-3:])
    resampler = Resampler(as_shape(stored.shape[-3:]), shape, "cubic")
    resampled = resampler.read(lambda part: values[part.index], Region.of(shape))
    return _half(resampled.squeeze(0).numpy())


def _merge_twins(examples: Sequence[Example]) -> list[Example]:
    """The same box in sets of different features becomes one box that teaches them all."""
    merged: list[Example] = []
    first_at: dict[object, int] = {}
    for example in examples:
        index = first_at.setdefault(example.place or object(), len(merged))
        twin = merged[index] if index < len(merged) else None
        if (
            twin
            and not twin.labels.keys() & example.labels.keys()
            and np.array_equal(twin.image[...], example.image[...])
        ):
            images, labels = {**twin.images, **example.images}, {**twin.labels, **example.labels}
            merged[index] = replace(twin, images=images, labels=labels)
        else:
            merged.append(example)
    return merged
