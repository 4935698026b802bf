"""Training sets to a trained model."""

import hashlib
import threading
from collections.abc import Iterator
from dataclasses import replace

import torch

from tomoloop.engine.devices import Device, choose_device
from tomoloop.engine.loop import Trainer
from tomoloop.engine.optimiser import default_rate
from tomoloop.errors import TomoloopError
from tomoloop.events import Finished, Job, Notice
from tomoloop.geometry import format_shape
from tomoloop.io import library
from tomoloop.io.models import find_weights
from tomoloop.io.project.folder import Project
from tomoloop.io.runs import RunFolder
from tomoloop.networks import plan
from tomoloop.settings import TrainSettings
from tomoloop.settings.training import OTHER_NAMES
from tomoloop.settings.types import as_feature
from tomoloop.tasks.segment import split as splits
from tomoloop.tasks.segment.annotations import Annotations, annotated_voxel_size
from tomoloop.tasks.segment.cards import plan_card
from tomoloop.tasks.segment.examples import Examples, load_examples
from tomoloop.tasks.segment.model import Model
from tomoloop.tasks.segment.task import SegmentationTask

FINE_TUNING_RATE = 0.3  # of the usual


def train(settings: TrainSettings, stop: threading.Event | None = None) -> Job[Finished]:
    settings, device, parent = yield from prepare(settings)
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
    known = parent.card.features if parent else []
    unnamed = known[0] if len(known) == 1 else as_feature(settings.title)
    if project is None:
        if not settings.data:
            raise TomoloopError("Give training sets with --data, or a --project.")
        return (yield from load_examples(settings.data, settings, unnamed, voxel_size)), None

    features = known if settings.resume else project.document.feature_names
    if not features:
        raise TomoloopError("The project has no features yet. Add one, and paint some of it.")
    if settings.apix or not voxel_size:
        voxel_size = annotated_voxel_size(project, settings.apix)
    paths = [*settings.data, *map(project.resolve, project.document.training_sets)]
    sets = yield from load_examples(paths, settings, features[0], voxel_size)
    annotations = Annotations(project, features, sets.voxel_size, also=sets.items)
    items = yield from annotations.examples()
    features = list(dict.fromkeys(features + sets.features))
    normalizations = sets.normalizations | {"global_mad"}
    return Examples(items, features, sets.voxel_size, normalizations), annotations


def prepare(settings: TrainSettings) -> Job[tuple[TrainSettings, Device, Model | None]]:
    """The settings in force, the device, and the model that training starts from, if any."""
    folder = RunFolder(settings.folder, settings.title)
    settings = folder.check(settings)
    device = choose_device(settings.gpu)
    start = folder.weights if settings.resume else settings.weights
    parent = (yield from Model.load(start)) if start else None
    theirs = parent.from_easymode if parent else settings.arch in plan.EASYMODE_NETWORKS
    if theirs and device.handle.type == "cpu":
        # oneDNN's bfloat16 gradients are wrong at a level two cells deep, as theirs can be.
        device = replace(device, training_dtype=torch.float32)
    if settings.resume:
        return settings, device, parent
    inherited = parent and OTHER_NAMES.get(parent.card.arch, parent.card.arch)
    if parent and settings.arch not in ("auto", inherited):
        raise TomoloopError(
            f"{settings.weights} is a {parent.card.arch} network, and fine-tuning cannot make it "
            f"{settings.arch}. Leave out --arch or --weights."
        )
    optimiser = settings.optimiser
    if optimiser == "auto":
        # Orthogonalising the huge kernels of easymode's networks would take longer than a step.
        optimiser = "adamw" if theirs else "muon"
    rate = settings.lr_start or default_rate(optimiser) * (FINE_TUNING_RATE if parent else 1)
    settings = TrainSettings.parse({"optimiser": optimiser, "lr_start": rate}, settings.given())
    return settings, device, parent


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
        model = Model.new(plan_card(settings, device, parent, examples), settings.seed)
        if parent:
            model.adopt(parent)
    card = model.card
    batch_size = settings.batch_size or plan.default_batch_size(card.arch, card.crop)
    split = _earlier_split(settings)
    keys = sorted(str(example.place or example.name) for example in examples.items)
    started_with, split.digest = split.digest, hashlib.sha256(repr(keys).encode()).hexdigest()
    if settings.resume and not settings.project and started_with != split.digest:
        raise TomoloopError(
            f"These are not the boxes that {settings.folder} started with. "
            "To train it on other data, start a new run with --weights."
        )
    task = SegmentationTask(model, settings, device, split, batch_size)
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


def _earlier_split(settings: TrainSettings) -> splits.Split:
    """What the starting weights have trained on must not count as held out."""
    start = settings.folder if settings.resume else settings.weights
    if start is None or library.is_name(start):
        return splits.Split()
    path = find_weights(start).with_suffix(splits.SUFFIX)
    return splits.Split.read(path) if path.is_file() else splits.Split()
