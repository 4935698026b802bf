"""Where boxes lie, and cutting them out."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Voxels
from tomoloop.io.labels import FEATURE, IGNORE
from tomoloop.io.training_sets import Example, Place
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


def cover(region: Region, size: Shape) -> list[Region]:
    """Evenly spaced boxes over all of a region. A sliver is not worth another row of them."""

    def starts(first: int, length: int, edge: int) -> list[int]:
        count = math.ceil(length / edge - 0.1)
        if count <= 1:
            return [first + (length - edge) // 2]
        return list(np.linspace(first, first + length - edge, count).round().astype(int))

    corners = itertools.product(*map(starts, region.start, region.shape, size))
    return [Region.of(size, corner) for corner in corners]


def is_supervised(masks: Iterable[Voxels]) -> bool:
    return any((mask[...] != IGNORE).any() for mask in masks)


def cover_supervised(
    tomogram: Tomogram, masks: Mapping[str, Voxels], region: Region, size: Shape, limit: int
) -> Job[list[Region]]:
    """Cover a region, or sample it if that takes more than `limit` boxes."""
    regions, name = cover(region, size), tomogram.volume.name
    if len(regions) <= limit:
        return regions
    supervised, foreground = [], []
    for number, box in enumerate(regions):
        labels = [mask[tomogram.to_native(box).index] for mask in masks.values()]
        if is_supervised(labels):
            supervised.append(box)
            foreground.append([np.count_nonzero(mask == FEATURE) for mask in labels])
        yield Progress(f"Surveying {name}", number / len(regions))
    if len(supervised) <= limit:
        return supervised
    yield Notice(f"{name}: taking {limit} of {len(supervised)} boxes.")
    return [supervised[index] for index in choose(np.array(foreground), limit)]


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
    images = {
        key: inside.pad(one.read(inside).squeeze(0).numpy(), box) for key, one in flavours.items()
    }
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
    """A region of `mask` on a grid of `shape`."""
    if mask.shape == shape:
        return np.asarray(mask[region.index])

    def read(part: Region) -> torch.Tensor:
        labels = mask[part.index]
        return torch.from_numpy(np.stack([labels == FEATURE, labels != IGNORE])).float()

    around = region.grown(1) & Region.of(shape)
    feature, supervised = Resampler(as_shape(mask.shape), shape).read(read, around).numpy()
    share = feature / np.maximum(supervised, 1e-6)
    # Half of the highest share nearby: a majority in thick objects, while thin ones survive too.
    highest = ndimage.maximum_filter(share, 3) if np.less(shape, mask.shape).any() else 1
    # A lone annotated slice must survive being thinned out along z.
    enough = 0.499 / max(1, mask.shape[0] / shape[0])
    labels = np.where(supervised >= enough, (share >= highest / 2) & (share > 1e-4), IGNORE)
    return labels[region.within(around).index].astype(np.uint8)
