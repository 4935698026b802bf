"""Training sets to a trained model."""

import hashlib
import threading
from typing import Any

from tomoloop.engine.devices import Device
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job
from tomoloop.io import library
from tomoloop.io.models import ModelCard, find_weights
from tomoloop.io.project.folder import Project
from tomoloop.io.segmentations import LABEL_MAP
from tomoloop.io.training_sets import is_training_set
from tomoloop.networks import plan
from tomoloop.settings import TrainSettings
from tomoloop.settings.types import as_feature
from tomoloop.tasks.cards import new_model
from tomoloop.tasks.model import Model
from tomoloop.tasks.segment import normalisation
from tomoloop.tasks.segment import split as splits
from tomoloop.tasks.segment.annotations import Annotations, annotated_voxel_size
from tomoloop.tasks.segment.examples import Examples, load_examples, typical_shape
from tomoloop.tasks.segment.task import SegmentationTask
from tomoloop.tasks.training import is_easymodes, prepare
from tomoloop.tasks.workbench.perform import perform


def train(settings: TrainSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(segmentation_trainer(settings), settings, stop)


def segmentation_trainer(
    settings: TrainSettings, project: Project | None = None
) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "segment")
    if is_training_set(settings.folder):
        raise TomoloopError(
            f"{settings.folder} is a training set. Choose another --title or --output."
        )
    project = project or (Project(settings.project) if settings.project else None)
    examples, _ = yield from gather(settings, parent, project)
    return (yield from new_task(settings, device, parent, examples)).trainer()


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
    normalizations = sets.normalizations | {normalisation.USUAL}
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
        model = _new_model(settings, device, parent, examples)
    split = _earlier_split(settings)
    keys = sorted(str(example.key) for example in examples.items)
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


def _new_model(
    settings: TrainSettings, device: Device, parent: Model | None, examples: Examples
) -> Model:
    box, features = typical_shape(examples.items), examples.features
    exclusive = settings.exclusive or bool(parent and parent.card.exclusive)
    if exclusive and LABEL_MAP in features:
        raise TomoloopError(
            f"With --exclusive, {LABEL_MAP} names the label map. Rename that feature."
        )
    theirs = is_easymodes(settings, parent)
    flat = bool(settings.encoder) or (box[0] == 1 and not theirs)
    slices = {"auto": 1 if flat else None, "2d": 1, "2.5d": settings.slices, "3d": None}
    voxel_size = examples.voxel_size
    data = plan.Data(
        box,
        examples.items[0].channels,
        len(features),
        voxel_size or (1, 1, 1),
        slices[settings.dimensions],
    )
    return new_model(
        settings,
        device,
        parent,
        data,
        task="segment",
        features=features,
        exclusive=exclusive,
        normalization=normalisation.for_card(settings, examples.normalizations, theirs),
        **ModelCard.keys_for(voxel_size),
    )


def _earlier_split(settings: TrainSettings) -> splits.Split:
    """What the starting weights have trained on must not count as held out."""
    start = settings.folder if settings.resume else settings.weights
    if start is None or library.is_name(start):
        return splits.Split()
    path = find_weights(start).with_suffix(splits.SUFFIX)
    return splits.Split.read(path) if path.is_file() else splits.Split()
