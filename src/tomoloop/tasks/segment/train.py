"""Training sets to a trained model."""

import hashlib
import threading
from collections.abc import Iterator

from tomoloop.engine.devices import Device
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Finished, Job, Notice
from tomoloop.io import library
from tomoloop.io.models import find_weights
from tomoloop.io.project.folder import Project
from tomoloop.settings import TrainSettings
from tomoloop.settings.types import as_feature
from tomoloop.tasks.model import Model
from tomoloop.tasks.segment import split as splits
from tomoloop.tasks.segment.annotations import Annotations, annotated_voxel_size
from tomoloop.tasks.segment.cards import plan_card
from tomoloop.tasks.segment.examples import Examples, load_examples
from tomoloop.tasks.segment.task import SegmentationTask
from tomoloop.tasks.training import prepare


def train(settings: TrainSettings, stop: threading.Event | None = None) -> Job[Finished]:
    settings, device, parent = yield from prepare(settings, "segment")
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
    split = _earlier_split(settings)
    keys = sorted(str(example.place or example.name) for example in examples.items)
    started_with, split.digest = split.digest, hashlib.sha256(repr(keys).encode()).hexdigest()
    if settings.resume and not settings.project and started_with != split.digest:
        raise TomoloopError(
            f"These are not the boxes that {settings.folder} started with. "
            "To train it on other data, start a new run with --weights."
        )
    task = SegmentationTask(model, settings, device, split)
    yield from task.use(examples.items)
    yield task.describe(", ".join(task.features))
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
