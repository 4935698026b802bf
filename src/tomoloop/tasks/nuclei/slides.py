"""Images with their masks, as training holds them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.pictures import find_pictures, read_nuclei, read_picture
from tomoloop.io.volumes import Source
from tomoloop.ops.instances import majority
from tomoloop.settings import ReadSettings
from tomoloop.settings.images import NucleiSettings
from tomoloop.tasks.nuclei.files import pair_masks
from tomoloop.tasks.tomogram import Tomogram

OUTSIDE = -1
MOST_TYPES = 64


@dataclass(frozen=True, eq=False)
class Slide:
    name: str
    image: NDArray[np.float16]
    """(channels, 1, y, x), normalised."""
    masks: NDArray[np.int32]
    """(2, 1, y, x): instances, and types from 1, where 0 in a nucleus is unknown."""
    in_colour: bool

    @property
    def shape(self) -> Shape:
        return as_shape(self.image.shape[1:])

    def read(self, region: Region, scored: Region | None = None) -> tuple[Tensor, Tensor]:
        inside = region & Region.of(self.shape)
        labelled = inside & (scored or inside)
        image = inside.pad(self.image[inside.index], region)
        masks = labelled.pad(self.masks[labelled.index], region, OUTSIDE)
        return torch.from_numpy(image).float(), torch.from_numpy(masks)


def read_slides(settings: NucleiSettings) -> Job[tuple[list[Slide], list[str]]]:
    """The slides, and the names of their types."""
    if not (settings.images and settings.instances):
        raise TomoloopError("Give images with --images, and their masks with --instances.")
    images = find_pictures(settings.images)
    masks = yield from pair_masks(images, settings, images[0])
    slides: list[Slide] = []
    for source, (instances, types) in zip(images, masks, strict=True):
        yield Progress("Reading images", len(slides) / len(images))
        slides.append((yield from _read_slide(source, instances, types)))
        first, last = slides[0], slides[-1]
        if len(last.image) != len(first.image) or last.in_colour != first.in_colour:
            raise TomoloopError(
                f"{source} has other channels than {images[0]}. Train on one kind of image."
            )
    if not any(slide.masks[0].any() for slide in slides):
        raise TomoloopError("The masks hold no nuclei. Check --instances.")
    return slides, _renumber_types(slides, settings)


def _read_slide(source: Source, instances: Source, types: Source | None) -> Job[Slide]:
    picture = read_picture(source)
    whole = Tomogram(picture, ReadSettings())
    yield from (notice for notice in whole.notices() if notice.warning)
    image = whole.standardised().read(Region.of(picture.shape))
    numbers, kinds = read_nuclei(instances, types, picture.shape)
    if kinds is not None and kinds.max() > MOST_TYPES:
        raise TomoloopError(
            f"{types or instances} has the type {kinds.max()}. Number types from 1 to {MOST_TYPES}."
        )
    agreed = np.zeros_like(numbers) if kinds is None else majority(numbers, kinds)[numbers]
    masks = np.stack([numbers, agreed], dtype=np.int32)[:, None]
    return Slide(picture.name, image.half().numpy(), masks, picture.in_colour)


def _renumber_types(slides: list[Slide], settings: NucleiSettings) -> list[str]:
    """In place, to count the names that are returned. Without types, all nuclei are of one."""
    if not (count := max(int(slide.masks[1].max()) for slide in slides)):
        for slide in slides:
            slide.masks[1] = slide.masks[0] > 0
        return ["nucleus"]
    names = settings.type_names(count)
    distinct = list(dict.fromkeys(names))
    merged = np.array([0, *(distinct.index(name) + 1 for name in names)])
    for slide in slides:
        slide.masks[1] = merged[slide.masks[1]]
    return distinct
