"""Training sets to a trained model."""

import threading
from collections.abc import Iterator

import numpy as np

from tomoloop.engine.devices import Device, choose_device
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Finished, Job, Notice
from tomoloop.geometry import as_shape, format_shape
from tomoloop.io.models import ModelCard, find_weights
from tomoloop.io.project.folder import Project
from tomoloop.io.runs import RunFolder
from tomoloop.networks import plan
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment import split as splits
from tomoloop.tasks.segment.annotations import Annotations, annotated_voxel_size
from tomoloop.tasks.segment.examples import Examples, load_examples
from tomoloop.tasks.segment.model import Model
from tomoloop.tasks.segment.task import SegmentationTask

FINE_TUNING_RATE = 3e-3


def train(settings: TrainSettings, stop: threading.Event | None = None) -> Job[Finished]:
    settings, device, parent = prepare(settings)
    project = Project(settings.project) if settings.project else None
    examples, _ = yield from gather(settings, parent, project)
    task = yield from new_task(settings, device, parent, examples)
    finished = yield from Trainer(task, settings, device).run(stop)
    yield from diagnose(finished)
    return finished


def gather(
    settings: TrainSettings, parent: Model | None, project: Project | None
) -> Job[tuple[Examples, Annotations | None]]:
    """The examples of all sets and of the project, and the means to cut the project's again."""
    voxel_size = parent.card.voxel_size if parent else None
    known = parent.card.features if parent else [settings.title.replace("__", "_").lstrip("_")]
    if project is None:
        if not settings.data:
            raise TomoloopError("Give training sets with --data, or a --project.")
        return (yield from load_examples(settings.data, known[0], settings.apix, voxel_size)), None

    features = known if settings.resume else project.document.feature_names
    if not features:
        raise TomoloopError("The project has no features yet. Add one, and paint some of it.")
    if settings.apix or not voxel_size:
        voxel_size = annotated_voxel_size(project, settings.apix)
    paths = [*settings.data, *map(project.resolve, project.document.training_sets)]
    sets = yield from load_examples(paths, features[0], settings.apix, voxel_size)
    annotations = Annotations(project, features, sets.voxel_size, also=sets.items)
    items = yield from annotations.examples()
    return Examples(
        items, list(dict.fromkeys(features + sets.features)), sets.voxel_size
    ), annotations


def prepare(settings: TrainSettings) -> tuple[TrainSettings, Device, Model | None]:
    """The settings in force, the device, and the model that training starts from, if any."""
    folder = RunFolder(settings.folder, settings.title)
    settings = folder.check(settings)
    device = choose_device(settings.gpu)
    if settings.resume:
        return settings, device, Model.load(folder.weights)
    if not settings.weights:
        return settings, device, None
    parent = Model.load(settings.weights)
    if settings.arch not in ("auto", parent.card.arch):
        raise TomoloopError(
            f"{settings.weights} is a {parent.card.arch} network, and fine-tuning cannot make it "
            f"{settings.arch}. Leave out --arch or --weights."
        )
    return (
        TrainSettings.parse({"learning_rate": FINE_TUNING_RATE} | settings.given()),
        device,
        parent,
    )


def new_task(
    settings: TrainSettings, device: Device, parent: Model | None, examples: Examples
) -> Job[SegmentationTask]:
    if not examples.items:
        raise TomoloopError("Nothing is annotated yet. Paint a feature and put a box around it.")
    if settings.resume and parent:
        if not set(examples.features) <= set(parent.card.features):
            raise TomoloopError(
                f"The run in {settings.folder} learns {', '.join(parent.card.features)}, but the "
                f"data now hold {', '.join(examples.features)}. Start a new run with --weights."
            )
        model = parent
    else:
        model = Model.new(_plan(settings, device, parent, examples), settings.seed)
        if parent:
            model.adopt(parent)
    card = model.card
    batch_size = settings.batch_size or plan.default_batch_size(plan.PRESETS[card.arch], card.crop)
    task = SegmentationTask(model, settings, device, _earlier_split(settings), batch_size)
    yield from task.use(examples.items)
    parameters = sum(parameter.numel() for parameter in model.network.parameters())
    yield Notice(
        f"A {card.arch} network ({parameters / 1e6:.2f} M parameters) for "
        f"{', '.join(card.features)}, on batches of {batch_size} x {format_shape(card.crop)}."
    )
    return task


def diagnose(finished: Finished) -> Iterator[Notice]:
    if finished.completed and finished.history and not finished.history[-1].training["recall"] > 0:
        yield Notice(
            "The model finds nothing, even in its training boxes. Train for longer, keep --dice "
            "above 0, and check that the labels lie on the feature.",
            warning=True,
        )


def _plan(
    settings: TrainSettings, device: Device, parent: Model | None, examples: Examples
) -> ModelCard:
    if parent:
        arch, crop = parent.card.arch, settings.size or parent.card.crop
        spec = parent.card.network.model_copy(update={"out_channels": len(examples.features)})
    else:
        arch = (
            plan.DEFAULT_FOR_DEVICE[device.handle.type]
            if settings.arch == "auto"
            else settings.arch
        )
        box = as_shape(np.median([example.image.shape for example in examples.items], axis=0))
        spacing = examples.voxel_size or (1, 1, 1)
        crop = settings.size or plan.default_crop(plan.PRESETS[arch], box, spacing)
        spec = plan.plan_unet(plan.PRESETS[arch], crop, spacing, len(examples.features))
    return ModelCard(
        title=settings.title,
        features=examples.features,
        arch=arch,
        network=spec,
        crop=plan.fit_crop(crop, spec),
        **ModelCard.keys_for(examples.voxel_size),
    )


def _earlier_split(settings: TrainSettings) -> splits.Split:
    """What the starting weights have trained on must not count as held out."""
    start = settings.folder if settings.resume else settings.weights
    path = find_weights(start).with_name(splits.FILE_NAME) if start else None
    return splits.Split.read(path) if path and path.is_file() else splits.Split()
