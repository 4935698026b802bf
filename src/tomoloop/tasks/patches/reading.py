"""Patches as the classifier sees them, in training and in prediction alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tomoloop.errors import TomoloopError
from tomoloop.io.models import ModelCard
from tomoloop.io.pictures import find_pictures
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source
from tomoloop.ops.normalise import measure
from tomoloop.settings.types import require_feature_name
from tomoloop.tasks.tomogram import BLANK, COLOUR


def find_labelled(folders: Sequence[Any]) -> list[tuple[Source, str]]:
    """Each patch, with the name of the folder that it lies in."""
    found = []
    for folder in map(Path, folders):
        if not (classes := sorted(one for one in folder.glob("[!.]*") if one.is_dir())):
            raise TomoloopError(
                f"{folder} has no folders. Give one with a folder of patches for each class."
            )
        for one in classes:
            require_feature_name(one.name, f"The folder {one} cannot name a class")
        found += [(file, one.name) for one in classes for file in find_pictures([one])]
    return found


def pixels(picture: Volume, card: ModelCard) -> Tensor:
    """(channels, y, x). A blank patch of a colour image is saved like a grey one."""
    channels = picture.channels or (picture.data,) * (3 if card.in_colour else 1)
    if len(channels) != card.channels or (picture.channels and picture.in_colour != card.in_colour):
        kind = "RGB images" if card.in_colour else f"{card.channels} channels"
        raise TomoloopError(
            f"{card.title} takes {kind}, which {picture} does not have. "
            "Give images like its others."
        )
    if not np.isfinite(picture.data[...]).any():
        raise TomoloopError(f"{picture} holds only NaN. Leave it out.")
    if card.in_colour:
        values = np.stack([channel[0] for channel in channels], dtype=np.float32)
        return torch.from_numpy(values).nan_to_num_(*[COLOUR.centre] * 3)
    # Bad pixels and padding are set to the mean, before they can sway a patch's own scale.
    clean = [(measure([one[0]]) or BLANK).apply(one[...]) for one in channels]
    return torch.from_numpy(np.concatenate(clean))


def prepared(patches: Tensor, card: ModelCard) -> Tensor:
    """From (batch, channels, y, x) pixels to the network's input. Unless it is in colour, each
    patch is standardised by itself, as nothing says what image it was cut from."""
    if patches.shape[2:] != card.crop[1:]:
        patches = functional.interpolate(patches, card.crop[1:], mode="bilinear", antialias=True)
    if card.in_colour:
        return ((patches - COLOUR.centre) / COLOUR.scale)[:, :, None]
    deviation, mean = torch.std_mean(patches, (2, 3), keepdim=True)
    return ((patches - mean) / deviation.clamp(min=1e-20))[:, :, None]
