"""Where boxes lie, and cutting them out."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.labels import FEATURE, IGNORE
from tomoloop.io.training_sets import Example, Place
from tomoloop.io.volume import Voxels
from tomoloop.ops.resample import Resampler
from tomoloop.tasks.tomogram import Tomogram

# From the most context to the least. Enough boxes for a fair validation split come first.
BOX_SIZES = ((128, 128, 128), (96, 96, 96), (56, 96, 96))
THIN_BOX_SIZES = ((32, 256, 256), (32, 192, 192))
ENOUGH_BOXES = 16
CENTRED_BOX = (64, 96, 96)


def covering_size(shapes: Sequence[Shape]) -> Shape:
    """A box size that divides the typical tomogram evenly."""
    typical = np.median(shapes, axis=0)
    for target in THIN_BOX_SIZES if typical[0] < 32 else BOX_SIZES:
        counts = np.maximum(1, np.round(typical / target))
        if counts.prod() * len(shapes) >= ENOUGH_BOXES:
            break
    return as_shape(typical // counts)


def centred_size(shapes: Sequence[Shape]) -> Shape:
    return as_shape(np.minimum(CENTRED_BOX, np.max(shapes, axis=0)))


def cover(shape: Shape, size: Shape) -> list[Region]:
    """Evenly spaced boxes over all of a volume. A sliver is not worth another row of them."""

    def starts(length: int, edge: int) -> list[int]:
        count = math.ceil(length / edge - 0.1)
        if count <= 1:
            return [(length - edge) // 2]
        return np.linspace(0, length - edge, count).round().astype(int).tolist()

    return [Region.of(size, start) for start in itertools.product(*map(starts, shape, size))]


def choose(foreground: NDArray[np.int64], limit: int) -> list[int]:
    """From (boxes, features) voxel counts: up to half the richest, the rest evenly at random."""
    richest = [
        int(box)
        for rank in np.argsort(-foreground, axis=0, kind="stable")
        for feature, box in enumerate(rank)
        if foreground[box, feature]
    ]
    first = list(dict.fromkeys(richest))[: math.ceil(limit / 2)]
    anywhere = np.random.default_rng(0).permutation(len(foreground)).tolist()
    return sorted(list(dict.fromkeys(first + anywhere))[:limit])


def cut(
    name: str, flavours: Mapping[str, Tomogram], masks: Mapping[str, Voxels], box: Region
) -> Example:
    """One box on the resampled grid. What lies outside the volume is mirrored and ignored."""
    main = next(iter(flavours.values()))
    inside = box & Region.of(main.shape)
    images = {key: inside.pad(one.read(inside)[0].numpy(), box) for key, one in flavours.items()}
    labels = {
        feature: inside.pad(resample_labels(mask, main.shape, inside), box, IGNORE)
        for feature, mask in masks.items()
    }
    native = box.scaled(np.divide(main.native_shape, main.shape))
    place = Place(
        source=main.volume.name,
        source_shape=main.native_shape,
        start=native.start,
        stop=native.stop,
    )
    return Example(name, images, labels, place)


def resample_labels(mask: Voxels, shape: Shape, region: Region) -> NDArray[np.uint8]:
    """A region of `mask` on a grid of `shape`, by majority among the supervised voxels."""
    if mask.shape == shape:
        return np.asarray(mask[region.index])

    def read(part: Region) -> torch.Tensor:
        labels = mask[part.index]
        return torch.from_numpy(np.stack([labels == FEATURE, labels != IGNORE])).float()

    feature, supervised = Resampler(as_shape(mask.shape), shape).read(read, region).numpy()
    # A lone annotated slice must survive being thinned out along z.
    enough = 0.499 / max(1, mask.shape[0] / shape[0])
    return np.where(supervised >= enough, feature >= supervised / 2, IGNORE).astype(np.uint8)
