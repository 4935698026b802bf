"""Random training crops and fixed validation patches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Voxels
from tomoloop.io.labels import IGNORE
from tomoloop.ops.augment import Dice
from tomoloop.ops.orient import mirrored
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment.anchors import Anchors, IndexedExample
from tomoloop.tasks.segment.examples import bytes_in_memory
from tomoloop.tasks.training import Batch

JITTER = 0.4  # how far an anchor may lie from a crop's middle, in crop lengths
VALIDATION_CROPS = 48  # validation takes as many voxels as this many crops, at most


class Pool:
    """Boxes to draw anchors from. Small annotations count for more than their voxels."""

    def __init__(self, entries: Sequence[tuple[IndexedExample, Anchors]]) -> None:
        self.entries = [(box, anchors) for box, anchors in entries if anchors.voxels]
        self.cumulative = np.sqrt([anchors.voxels for _, anchors in self.entries]).cumsum()

    def draw(self, rng: np.random.Generator) -> tuple[IndexedExample, NDArray[np.int32]]:
        box, anchors = self.entries[
            self.cumulative.searchsorted(rng.random() * self.cumulative[-1])
        ]
        return box, anchors.points[rng.integers(len(anchors.points))]


class CropSampler:
    """`scored` is the part of a crop that has labels: all of it, or in 2.5D its middle slice."""

    def __init__(
        self,
        boxes: Sequence[IndexedExample],
        features: Sequence[str],
        settings: TrainSettings,
        size: Shape,
        scored: Region | None,
    ) -> None:
        self.features, self.settings, self.size = features, settings, size
        self.scored = scored or Region.of(size)
        self.anywhere = Pool([(box, box.supervised) for box in boxes])
        self.empty = Pool([(b, b.supervised) for b in boxes if not any(map(b.voxels_of, features))])
        pools = (Pool([(b, b.features[f]) for b in boxes if f in b.features]) for f in features)
        self.on_feature = [pool for pool in pools if pool.entries]

    def batch(self, dice: Dice) -> Batch:
        images, labels, sources = [], [], []
        mixed = dict(dice.throw(self.settings.aug_flavourmix))
        for index, rng in enumerate(dice.rngs):
            pool = self.anywhere
            if self.on_feature and rng.random() < self.settings.foreground:
                pool = self.on_feature[rng.integers(len(self.on_feature))]
            box, region, scored = self._place(pool, rng)
            flavours = list(box.example.images.values())
            first, *others = rng.permutation(len(flavours)) if dice.active[index] else [0]
            images.append(_read_image(box, flavours[first], region))
            if others and index in mixed:
                images[-1].lerp_(_read_image(box, flavours[others[0]], region), mixed[index])
            labels.append(_read_labels(box, self.features, region, scored))
            sources.append(box.example.name)
        for index, share in dice.throw(self.settings.aug_mixup) if self.empty.entries else ():
            box, region, _ = self._place(self.empty, dice.rngs[index])
            images[index].lerp_(_read_image(box, box.example.image, region), share)
        return Batch(torch.stack(images), torch.stack(labels), sources)

    def _place(self, pool: Pool, rng: np.random.Generator) -> tuple[IndexedExample, Region, Region]:
        (box, anchor), size = pool.draw(rng), self.scored.shape
        centre = anchor + rng.uniform(-JITTER, JITTER, 3) * np.subtract(size, 1)
        scored = Region.around(centre, size).moved_into(box.shape)
        return box, Region.of(self.size, np.subtract(scored.start, self.scored.start)), scored


def validation_patches(
    boxes: Sequence[IndexedExample], features: Sequence[str], crop: Shape, multiple: Shape
) -> list[Batch]:
    """Patches larger than the crops, as in prediction. No voxel is scored twice."""
    patches = []
    for box in boxes:
        largest = np.clip(box.shape, crop, np.multiply(crop, 2))
        size = Region.of(as_shape(largest)).aligned(multiple).shape
        patches += [(box, part, size) for part in box.bounds.tiles(size)]
    crop = as_shape(np.maximum(crop, (4, 1, 1)))  # Or 2D would validate on very little.
    voxels = sum(np.prod(size) for *_, size in patches)
    count = min(
        len(patches), np.ceil(len(patches) * VALIDATION_CROPS * np.prod(crop) / max(1, voxels))
    )
    batches = []
    for index in np.linspace(0, len(patches) - 1, int(count)).round().astype(int):
        box, part, size = patches[index]
        region = Region.around(np.add(part.start, part.stop) // 2, size).moved_into(box.shape)
        image = _read_image(box, box.example.image, region)
        labels = _read_labels(box, features, region, part)
        batches.append(Batch(image[None], labels[None], [box.example.name]))
    return batches


def held_on(device: Device, boxes: Sequence[IndexedExample]) -> Sequence[IndexedExample]:
    """With their voxels on the device, if they fit there. Crops are then cut there too."""
    if not device.can_hold(bytes_in_memory([box.example for box in boxes])):
        return boxes

    def held(arrays: Mapping[str, Voxels]) -> dict[str, Any]:
        return {name: torch.tensor(one[...], device=device.handle) for name, one in arrays.items()}

    examples = (box.example for box in boxes)
    moved = (replace(one, images=held(one.images), labels=held(one.labels)) for one in examples)
    return [replace(box, example=one) for box, one in zip(boxes, moved, strict=True)]


def _read_image(box: IndexedExample, image: Voxels, region: Region) -> Tensor:
    inside = region & Region.of(box.shape)
    values = torch.as_tensor(image[inside.index]).to(torch.float32, copy=True)
    for hidden in box.hidden:
        values[(hidden & inside).within(inside).index] = 0
    return mirrored(values, inside, region).reshape(-1, *region.shape)


def _read_labels(
    box: IndexedExample, features: Sequence[str], region: Region, scored: Region
) -> Tensor:
    inside = region & scored & Region.of(box.shape)
    parts = {f: torch.as_tensor(mask[inside.index]) for f, mask in box.example.labels.items()}
    labels = next(iter(parts.values())).new_full((len(features), *region.shape), IGNORE)
    for channel, feature in zip(labels, features, strict=True):
        if feature in parts:
            channel[inside.within(region).index] = parts[feature]
    for hidden in box.hidden:
        labels[(hidden & region).within(region).index] = IGNORE
    return labels
