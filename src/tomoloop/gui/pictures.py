"""How 2D images and their classes look in napari."""

from typing import Any

import numpy as np
from napari.layers import Image, Labels

from tomoloop.gui.display import label_colours, limits_of
from tomoloop.io.project.edits import COLOURS
from tomoloop.io.volume import Volume


def picture_layer(picture: Volume, **options: Any) -> Any:
    options = {"name": picture.name} | options
    if picture.in_colour:
        return Image(
            np.stack([channel[0] for channel in picture.channels], -1).astype(np.uint8),
            rgb=True,
            **options,
        )
    values = np.asarray(picture.data[0])
    return Image(values, rgb=False, contrast_limits=limits_of(values), **options)


def class_layer(mask: Any, name: str, **options: Any) -> Any:
    """A class has the same colour in every image."""
    colours = {value: COLOURS[(value - 1) % len(COLOURS)] for value in range(1, 256)}
    return Labels(mask, name=name, colormap=label_colours(colours), opacity=0.45, **options)
