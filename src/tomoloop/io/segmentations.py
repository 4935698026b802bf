"""Segmentation files: `<tomogram>__<feature>.mrc`, holding a scaled probability."""

from pathlib import Path

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.io.arrays import Converted
from tomoloop.io.labels import LabelVolume, summarise
from tomoloop.io.volume import Volume

SEPARATOR = "__"
FULL_SCALE = {"int8": 127, "uint16": 255}


def segmentation_path(folder: Path, tomogram: str, feature: str) -> Path:
    return folder / f"{tomogram}{SEPARATOR}{feature}.mrc"


def split_name(name: str) -> tuple[str, str | None]:
    """The tomogram and the feature that a segmentation's name gives."""
    tomogram, _, feature = name.rpartition(SEPARATOR)
    return (tomogram, feature) if tomogram and feature else (name, None)


def full_scale(volume: Volume) -> int:
    """The stored value that means certainty, in a file that tomoloop wrote."""
    dtype = volume.data.dtype
    return 1 if dtype.kind == "f" else FULL_SCALE["int8" if dtype.itemsize == 1 else "uint16"]


def probability(volume: Volume) -> Converted:
    """Values from 0 to 1, from one of our segmentations, another program's, or a plain mask."""
    data, scale = volume.data, full_scale(volume)
    if data.dtype.kind == "f":
        for slab in Region.of(volume.shape).slabs():
            values = data[slab.index]
            if not -0.01 <= values.min() <= values.max() <= 1.01:
                raise _not_probabilities(volume, [values.min(), values.max()])
        return Converted(data, np.float32, lambda values: values.clip(0, 1))
    if not volume.stamp:
        stored = LabelVolume.read(volume)
        data, values = stored.volume.data, stored.values
        is_mask = len(set(values) - {0}) <= 1
        if values[0] < 0 or not (is_mask or 31 < values[-1] <= 255):
            raise _not_probabilities(volume, values)
        scale = max(1, values[-1]) if is_mask else 255 if values[-1] > 127 else scale
    return Converted(data, np.float32, lambda values: values * np.float32(1 / scale))


def _not_probabilities(volume: Volume, values: list[float] | list[int]) -> TomoloopError:
    return TomoloopError(
        f"{volume} holds the values {summarise(values)}, which are neither a mask nor "
        "probabilities (0 to 1, 127 or 255). Give one segmentation for each feature."
    )
