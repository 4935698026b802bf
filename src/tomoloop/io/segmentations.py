"""Segmentation files: `<tomogram>__<feature>.mrc`, holding a scaled probability."""

import hashlib
import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.io.arrays import Converted, Voxels
from tomoloop.io.labels import LabelVolume, summarise
from tomoloop.io.models import saved_digest
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import read_volume

SEPARATOR = "__"
STAMP_HALF = 16
DENOISED, OF_HALVES = "denoised", "denoised halves"  # what else a result can hold
LABEL_MAP = "labels"  # in place of a feature, for a model of exclusive classes
FULL_SCALE = {"int8": 127, "uint16": 255}


def segmentation_path(folder: Path, tomogram: str, feature: str) -> Path:
    return folder / f"{tomogram}{SEPARATOR}{feature}.mrc"


def split_name(name: str) -> tuple[str, str | None]:
    """The tomogram and the feature that a segmentation's name gives."""
    tomogram, _, feature = name.rpartition(SEPARATOR)
    return (tomogram, feature) if tomogram and feature else (name, None)


def stamp(weights_digest: str, recipe: object, holding: str = "") -> str:
    """What a result's header says about how it was made, and what it holds if not probabilities."""
    of_recipe = hashlib.sha256(repr(recipe).encode()).hexdigest()
    made = weights_digest[:STAMP_HALF] + of_recipe[:STAMP_HALF]
    return f"{made} {holding}".strip()


def holds_our_probabilities(volume: Volume) -> bool:
    return bool(volume.stamp and " " not in volume.stamp)


def made_by(result: Path, weights: Path) -> bool:
    """Whether a result is from these weights as they are now. A damaged file is from none."""
    mark = _mark(result, result.stat().st_mtime_ns)
    return bool(mark) and mark == _mark(weights, weights.stat().st_mtime_ns)


@lru_cache(2**14)
def _mark(file: Path, version: int) -> str:
    try:
        digest = saved_digest(file) if file.suffix == ".safetensors" else read_volume(file).stamp
    except TomoloopError:
        return ""
    return (digest or "")[:STAMP_HALF]


def full_scale(volume: Volume) -> int:
    """The stored value that means certainty, in a file that tomoloop wrote."""
    dtype = volume.data.dtype
    return 1 if dtype.kind == "f" else FULL_SCALE["int8" if dtype.itemsize == 1 else "uint16"]


def probability(volume: Volume) -> Converted:
    """Values from 0 to 1, from one of our segmentations, another program's, or a plain mask."""
    data, scale = _stored(volume)
    return Converted(data, np.float32, lambda values: (values * np.float32(1 / scale)).clip(0, 1))


def level(threshold: float, scale: int = FULL_SCALE["int8"]) -> int:
    """The lowest stored value that passes a threshold."""
    return math.ceil(threshold * scale - 1e-6)


def passing(volume: Volume, threshold: float) -> Converted:
    data, scale = _stored(volume)
    lowest = threshold if (data.dtype.kind, scale) == ("f", 1) else level(threshold, scale)
    return Converted(data, bool, lambda values: values >= lowest)


def _stored(volume: Volume) -> tuple[Voxels, int]:
    """The values, and the one that means certainty."""
    scale = full_scale(volume)
    if holds_our_probabilities(volume):
        return volume.data, scale
    if volume.data.dtype.kind == "f":
        slabs = (volume.data[slab.index] for slab in Region.of(volume.shape).slabs())
        ends = np.array([(values.min(), values.max()) for values in slabs], float)
        if np.isnan(ends).any():
            raise TomoloopError(f"{volume} holds NaN, which is no probability. Segment it again.")
        if -0.01 <= ends.min() <= ends.max() <= 1.01:
            return volume.data, scale
        if np.isinf(ends).any() or (ends % 1).any():
            raise _not_probabilities(volume, [ends.min(), ends.max()])
        scale = FULL_SCALE["int8"]
    stored = LabelVolume.read(volume)
    values = stored.values
    is_mask = len(set(values) - {0}) <= 1
    # A few small numbers are classes or instances, unless they fade out as a faint result does.
    named = split_name(volume.name)[1] and not is_mask
    graded = values[-1] > 31 or (named and _fades(stored.volume.data, values[-1]))
    if values[0] < 0 or not (is_mask or (graded and values[-1] <= 255)):
        raise _not_probabilities(volume, values)
    if is_mask:
        return stored.volume.data, max(1, values[-1])
    return stored.volume.data, 255 if values[-1] > 127 else scale


def _fades(data: Voxels, highest: int) -> bool:
    """Whether its peaks are far rarer than its lowest values."""
    slabs = (data[slab.index] for slab in Region.of(data.shape).slabs())
    ones, peaks = np.sum([((one == 1).sum(), (one == highest).sum()) for one in slabs], axis=0)
    return bool(ones > 10 * peaks)


def _not_probabilities(volume: Volume, values: list[float] | list[int]) -> TomoloopError:
    return TomoloopError(
        f"{volume} holds the values {summarise(values)}, which are neither a mask nor "
        "probabilities (0 to 1, 127 or 255). Give one segmentation for each feature."
    )
