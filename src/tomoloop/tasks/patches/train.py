"""Folders of patches to a trained classifier."""

import threading
from typing import Any

import numpy as np
import torch

from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress
from tomoloop.geometry import as_shape
from tomoloop.io.pictures import read_picture
from tomoloop.io.volume import Volume
from tomoloop.networks import plan
from tomoloop.settings.images import PatchSettings
from tomoloop.tasks import groups
from tomoloop.tasks.cards import new_model
from tomoloop.tasks.classification import require_classes
from tomoloop.tasks.patches.reading import find_labelled, pixels, prepared
from tomoloop.tasks.patches.task import PatchTask
from tomoloop.tasks.training import Batch, prepare
from tomoloop.tasks.workbench.perform import perform

LARGEST_CROP = 224


def train(settings: PatchSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(trainer_for(settings), settings, stop)


def trainer_for(settings: PatchSettings) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "patches")
    if not settings.data:
        raise TomoloopError("Give --data, a folder with a folder of patches for each class.")
    labelled = find_labelled(settings.data)
    labels = [label for _, label in labelled]
    classes = require_classes(labels, settings.data[0])
    pictures: list[Volume] = []
    for source, _ in labelled:
        yield Progress("Reading patches", len(pictures) / len(labelled))
        pictures.append(read_picture(source))
    channels = max(len(picture.channels) or 1 for picture in pictures)
    if parent and settings.resume:
        model = parent
        if classes != model.card.features:
            raise TomoloopError(
                f"These are not the classes that {settings.folder} started with. Start a new run "
                "with --weights."
            )
    else:
        size = as_shape(np.median([picture.shape for picture in pictures], axis=0))
        data = plan.Data(size, channels, len(classes), slices=1)
        crop = as_shape(np.minimum(size, LARGEST_CROP))
        model = new_model(
            settings,
            device,
            parent,
            data,
            crop,
            task="patches",
            features=classes,
            patch_size=size,
            in_colour=any(picture.in_colour for picture in pictures),
        )
    images = torch.cat([prepared(pixels(p, model.card)[None], model.card).half() for p in pictures])
    names = [picture.name for picture in pictures]
    sources = groups.source_images(names, settings.split)
    if len(set(zip(sources, labels, strict=True))) == len(classes):
        # Names such as cat_1 and dog_1 tell the class, not a source.
        sources = groups.source_images(names, "file")
    held = groups.hold_out(sources, settings.validation, settings.split_seed, labels)
    yield groups.describe_split("Patches", held, settings.validation, groups.BY_FILE)
    patches = Batch(images, torch.tensor([classes.index(label) for label in labels]), names)
    task = PatchTask(model, settings, device, patches, held)
    yield task.describe(", ".join(classes))
    return task.trainer()
