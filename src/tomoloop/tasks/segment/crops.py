"""Random training crops and fixed validation patches."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.tiling import tiles
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Voxels
from tomoloop.io.labels import IGNORE
from tomoloop.tasks.segment.anchors import Anchors, IndexedExample

MIX_SHARE = 0.67
JITTER = 0.4  # how far an anchor may lie from a crop's middle, in crop lengths
VALIDATION_CROPS = 48  # validation takes as many voxels as this many crops, at most

# (batch, 1, z, y, x) images and (batch, features, z, y, x) labels.
Batch = tuple[Tensor, Tensor]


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
    def __init__(
        self, boxes: Sequence[IndexedExample], features: Sequence[str], foreground: float
    ) -> None:
        self.features, self.foreground = features, foreground
        self.anywhere = Pool([(box, box.supervised) for box in boxes])
        pools = (Pool([(b, b.features[f]) for b in boxes if f in b.features]) for f in features)
        self.on_feature = [pool for pool in pools if pool.entries]

    def batch(self, size: Shape, count: int, mix: bool, rng: np.random.Generator) -> Batch:
        images, labels = zip(*(self._crop(size, mix, rng) for _ in range(count)), strict=True)
        return torch.stack(images), torch.stack(labels)

    def _crop(self, size: Shape, mix: bool, rng: np.random.Generator) -> Batch:
        pool = self.anywhere
        if self.on_feature and rng.random() < self.foreground:
            pool = self.on_feature[rng.integers(len(self.on_feature))]
        box, anchor = pool.draw(rng)
        centre = anchor + rng.uniform(-JITTER, JITTER, 3) * np.subtract(size, 1)
        region = Region.around(centre, size).moved_into(box.shape)
        flavours = list(box.example.images.values())
        first, *others = rng.permutation(len(flavours)) if mix else [0]
        image = _read_image(box, flavours[first], region)
        if others and rng.random() < MIX_SHARE:
            image.lerp_(_read_image(box, flavours[others[0]], region), rng.random())
        return image, _read_labels(box, self.features, region, region)


def validation_patches(
    boxes: Sequence[IndexedExample], features: Sequence[str], crop: Shape, multiple: Shape
) -> list[Batch]:
    """Patches larger than the crops, as in prediction. No voxel is scored twice."""
    patches = []
    for box in boxes:
        largest = np.clip(box.shape, crop, np.multiply(crop, 2))
        size = Region.of(as_shape(largest)).aligned(multiple).shape
        patches += [(box, part, size) for part in tiles(box.bounds, size)]
    voxels = sum(np.prod(size) for *_, size in patches)
    count = min(
        len(patches), np.ceil(len(patches) * VALIDATION_CROPS * np.prod(crop) / max(1, voxels))
    )
    batches = []
    for index in np.linspace(0, len(patches) - 1, int(count)).round().astype(int):
        box, part, size = patches[index]
        region = Region.around(np.add(part.start, part.stop) // 2, size).moved_into(box.shape)
        image = _read_image(box, box.example.image, region)
        batches.append((image[None], _read_labels(box, features, region, part)[None]))
    return batches


def _read_image(box: IndexedExample, image: Voxels, region: Region) -> Tensor:
    inside = region & Region.of(box.shape)
    values = np.array(image[inside.index])
    for hidden in box.hidden:
        values[(hidden & inside).within(inside).index] = 0
    return torch.from_numpy(inside.pad(values, region)).float()[None]


def _read_labels(
    box: IndexedExample, features: Sequence[str], region: Region, scored: Region
) -> Tensor:
    labels = np.full((len(features), *region.shape), IGNORE, np.uint8)
    inside = region & scored & Region.of(box.shape)
    for channel, feature in zip(labels, features, strict=True):
        if feature in box.example.labels:
            channel[inside.within(region).index] = box.example.labels[feature][inside.index]
    for hidden in box.hidden:
        labels[(hidden & region).within(region).index] = IGNORE
    return torch.from_numpy(labels)
