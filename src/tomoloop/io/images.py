"""PNG and JPEG images, and what they share with TIFFs of several channels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tomoloop.io.arrays import Converted, Voxels, mean_of
from tomoloop.io.guards import reading
from tomoloop.io.volume import Volume

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
FULL_SCALES = (1, 255, 4095, 65535)


def read_image(path: Path, name: str) -> Volume:
    """Transparency is dropped. A palette's indices are the `data`, as label files mean them."""
    with reading(path, "an image", "Save it again as PNG or TIFF."), Image.open(path) as image:
        stored = np.asarray(image)
        if stored.ndim == 2 and image.mode != "P":
            return Volume(stored, name=name, path=path)
        colours = list(np.moveaxis(np.asarray(image.convert("RGB")), -1, 0))
    volume = with_channels(Volume(colours[0], name=name, path=path), colours, rgb=True)
    if stored.ndim > 2:
        return volume
    return replace(volume, data=stored, channels=volume.channels or (volume.data,), indexed=True)


def with_channels(volume: Volume, channels: Sequence[NDArray[Any]], rgb: bool) -> Volume:
    """Grey that was saved as colour stays grey. Colours are brought to the range of a byte."""
    channels = [
        channel.reshape(volume.shape) if channel.ndim == 2 else channel for channel in channels
    ]
    if all(np.array_equal(channels[0], other) for other in channels[1:]):
        return volume
    scaled: Sequence[Voxels] = channels
    if rgb and channels[0].dtype != np.uint8:
        highest = max(float(one.max(where=np.isfinite(one), initial=0)) for one in channels)
        leeway = 2 if channels[0].dtype.kind == "f" else 1  # Filters overshoot.
        gain = 255 / next((top for top in FULL_SCALES if highest <= leeway * top), highest)
        scaled = [Converted(one, np.float32, lambda values: values * gain) for one in channels]
    return replace(volume, data=mean_of(scaled), channels=tuple(scaled), in_colour=rgb)
