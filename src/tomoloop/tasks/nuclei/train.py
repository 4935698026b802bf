"""Images and masks to a trained model of nuclei."""

import threading
from typing import Any

import numpy as np

from tomoloop.engine.devices import Device
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job
from tomoloop.geometry import as_shape
from tomoloop.networks import plan
from tomoloop.ops.instances import measure
from tomoloop.settings.images import NucleiSettings
from tomoloop.tasks import groups
from tomoloop.tasks.cards import new_model
from tomoloop.tasks.model import Model
from tomoloop.tasks.nuclei.slides import Slide, read_slides
from tomoloop.tasks.nuclei.task import NucleiTask
from tomoloop.tasks.training import prepare
from tomoloop.tasks.workbench.perform import perform

CROP = 96  # on a CPU, where more steps beat more context
SMALLEST_SHARE = 0.15  # of the typical nucleus


def train(settings: NucleiSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(trainer_for(settings), settings, stop)


def trainer_for(settings: NucleiSettings) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "nuclei")
    slides, types = yield from read_slides(settings)
    if parent and settings.resume:
        model = parent
        if types != model.card.features:
            raise TomoloopError(
                f"The masks' types are not those that {settings.folder} started with. Start a new "
                "run with --weights."
            )
    else:
        model = _new_model(settings, device, parent, slides, types)
    sources = groups.source_images([slide.name for slide in slides], settings.split)
    held = groups.hold_out(sources, settings.validation, settings.split_seed)
    yield groups.describe_split("Images", held, settings.validation, groups.BY_FILE)
    task = NucleiTask(model, settings, device, *groups.sides(slides, held))
    yield task.describe(", ".join(types))
    return task.trainer()


def _new_model(
    settings: NucleiSettings,
    device: Device,
    parent: Model | None,
    slides: list[Slide],
    types: list[str],
) -> Model:
    shape = as_shape(np.median([slide.shape for slide in slides], axis=0))
    quick = device.handle.type == "cpu" and not (settings.encoder or settings.depth or parent)
    areas = np.concatenate([measure(slide.masks[0, 0])[0] for slide in slides])
    return new_model(
        settings,
        device,
        parent,
        plan.Data(shape, len(slides[0].image), 3 + len(types), slices=1),
        as_shape(np.minimum(shape, CROP)) if quick else None,
        task="nuclei",
        normalization="global_std",
        features=types,
        in_colour=slides[0].in_colour,
        min_area=int(SMALLEST_SHARE * np.median(areas)) + 1,
    )
