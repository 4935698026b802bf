"""Images and masks to a trained model of nuclei."""

import threading
from typing import Any

import numpy as np

from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, as_shape
from tomoloop.io.pictures import find_masks, find_pictures, read_nuclei, read_picture
from tomoloop.networks import plan
from tomoloop.ops.instances import majority, measure
from tomoloop.settings import ReadSettings
from tomoloop.settings.images import NucleiSettings
from tomoloop.tasks import groups
from tomoloop.tasks.cards import new_model
from tomoloop.tasks.nuclei.task import NucleiTask, Slide
from tomoloop.tasks.tomogram import Tomogram
from tomoloop.tasks.training import prepare
from tomoloop.tasks.workbench.perform import perform

MOST_TYPES = 64
CROP = 96  # on a CPU, where more steps beat more context
SMALLEST_SHARE = 0.15  # of the typical nucleus


def train(settings: NucleiSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(trainer_for(settings), settings, stop)


def trainer_for(settings: NucleiSettings) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "nuclei")
    slides, types = yield from _load(settings)
    if parent and settings.resume:
        model = parent
        if types != model.card.features:
            raise TomoloopError(
                f"The masks' types are not those that {settings.folder} started with. Start a new "
                "run with --weights."
            )
    else:
        shape = as_shape(np.median([slide.image.shape[1:] for slide in slides], axis=0))
        data = plan.Data(shape, len(slides[0].image), 3 + len(types), slices=1)
        quick = device.handle.type == "cpu" and not (settings.encoder or settings.depth or parent)
        crop = as_shape(np.minimum(shape, CROP)) if quick else None
        areas = np.concatenate([measure(slide.masks[0, 0])[0] for slide in slides])
        described = {
            "features": types,
            "in_colour": slides[0].in_colour,
            "min_area": int(SMALLEST_SHARE * np.median(areas)) + 1,
        }
        model = new_model(
            settings,
            device,
            parent,
            data,
            crop,
            task="nuclei",
            normalization="global_std",
            **described,
        )
    held = groups.hold_out(
        groups.source_images([slide.name for slide in slides], settings.split),
        settings.validation,
        settings.split_seed,
    )
    yield groups.describe_split("Images", held, settings.validation, groups.BY_FILE)
    sides = (
        [s for s, out in zip(slides, held, strict=True) if out == side] for side in (False, True)
    )
    task = NucleiTask(model, settings, device, *sides)
    yield task.describe(", ".join(types))
    return task.trainer()


def _load(settings: NucleiSettings) -> Job[tuple[list[Slide], list[str]]]:
    if not (settings.images and settings.instances):
        raise TomoloopError("Give images with --images, and their masks with --instances.")
    images = find_pictures(settings.images)
    numbered = find_masks(images, settings.instances, "instance mask")
    typed: Any = (
        find_masks(images, settings.types, "type mask") if settings.types else [None] * len(images)
    )
    yield Notice(f"{images[0]} + {numbered[0]}" + ", and so on." * (len(images) > 1))
    slides: list[Slide] = []
    for source, instances, types in zip(images, numbered, typed, strict=True):
        yield Progress("Reading images", len(slides) / len(images))
        picture = read_picture(source)
        image = Tomogram(picture, ReadSettings()).standardised().read(Region.of(picture.shape))
        if slides and (len(image), picture.in_colour) != (
            len(slides[0].image),
            slides[0].in_colour,
        ):
            raise TomoloopError(
                f"{source} has other channels than {images[0]}. Train on one kind of image."
            )
        numbers, kinds = read_nuclei(instances, types, picture.shape)
        if kinds is not None and kinds.max() > MOST_TYPES:
            raise TomoloopError(
                f"{types or instances} has the type {kinds.max()}. Number types from 1 to "
                f"{MOST_TYPES}."
            )
        agreed = np.zeros_like(numbers) if kinds is None else majority(numbers, kinds)[numbers]
        slides.append(
            Slide(
                picture.name,
                image.half().numpy(),
                np.stack([numbers, agreed], dtype=np.int32)[:, None],
                picture.in_colour,
            )
        )
    if not any(slide.masks[0].any() for slide in slides):
        raise TomoloopError("The masks hold no nuclei. Check --instances.")
    if not (count := max(int(slide.masks[1].max()) for slide in slides)):
        for slide in slides:
            slide.masks[1] = slide.masks[0] > 0
        return slides, ["nucleus"]
    names = settings.type_names(count)
    distinct = list(dict.fromkeys(names))
    merged = np.array([0, *(distinct.index(name) + 1 for name in names)])
    for slide in slides:
        slide.masks[1] = merged[slide.masks[1]]
    return slides, distinct
