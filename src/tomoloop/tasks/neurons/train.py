"""A table of morphologies to a trained classifier, or to cross-validated scores."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import torch

from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.io.confusion import Confusion
from tomoloop.io.documents import write_table
from tomoloop.io.morphologies import Listed
from tomoloop.io.runs import RunFolder
from tomoloop.ops.trees import Tree
from tomoloop.settings.base import flag
from tomoloop.settings.neurons import CrossValidateSettings, NeuronSettings, NodeFeature
from tomoloop.tasks import groups
from tomoloop.tasks.classification import prediction_row, require_classes
from tomoloop.tasks.neurons.graphs import read_tree, read_trees
from tomoloop.tasks.neurons.model import NeuronCard, NeuronModel, OwnNetwork, fit_scaler
from tomoloop.tasks.neurons.table import folds_of, listed_in, with_validation
from tomoloop.tasks.neurons.task import NeuronTask
from tomoloop.tasks.training import begin, with_optimiser
from tomoloop.tasks.workbench.perform import perform

RATE = 3e-3  # for our network
MORPHOCLASS_FEATURES: tuple[NodeFeature, ...] = ("path_distance", "diameter")


def train(
    settings: NeuronSettings, stop: threading.Event | None = None, own: OwnNetwork | None = None
) -> Job[Any]:
    if settings.preview or settings.export_validation:
        raise TomoloopError(
            "Neurons have no patches to write. Look at them in the viewer's Neurons dock."
        )
    return perform(trainer_for(settings, own), settings, stop)


def trainer_for(
    settings: NeuronSettings, own: OwnNetwork | None = None, listed: Sequence[Listed] = ()
) -> Job[Trainer[Any]]:
    """`listed` is the part of the table to use, if not all."""
    settings, device, start = begin(settings)
    ours = settings.arch == "default" and own is None
    if ours and not (start or settings.changed("lr_start", "optimiser")):
        settings = settings.parse({"lr_start": RATE}, settings.given())
    settings = with_optimiser(settings, "adamw")
    listed, held = with_validation(listed or listed_in(settings), settings)
    yield groups.describe_split("Neurons", held, settings.validation)
    classes = require_classes([one.label for one in listed], settings.table)
    parent = _parent(start, settings, classes, own) if start else None

    neurites = parent.card.neurites if parent else settings.neurites
    trees = yield from read_trees([one.file for one in listed], neurites)
    absolute = parent.card.absolute if parent else not all(tree.has_soma for tree in trees)
    labelled = [
        (tree.positioned(absolute), classes.index(one.label))
        for tree, one in zip(trees, listed, strict=True)
    ]
    training, validation = groups.sides(labelled, held)

    torch.manual_seed(settings.seed)
    model = parent or _new_model(settings, classes, [tree for tree, _ in training], absolute, own)
    # A few dozen neurons are too few to choose an epoch by.
    return NeuronTask(model, settings, device, training, validation).trainer(keep_latest=True)


def _parent(
    start: Path, settings: NeuronSettings, classes: list[str], own: OwnNetwork | None
) -> NeuronModel:
    """The model to go on from, under this run's title."""
    parent = NeuronModel.load(start, own)
    for name in settings.changed("neurites", "features", "arch"):
        if getattr(settings, name) != getattr(parent.card, name):
            raise TomoloopError(
                f"Fine-tuning cannot change {flag(name)}. Leave out that or --weights."
            )
    if parent.card.classes != classes:
        raise TomoloopError(
            f"{start} knows the classes {', '.join(parent.card.classes)}, and the table has "
            "others. Train without --weights."
        )
    return NeuronModel(parent.card.model_copy(update={"title": settings.title}), parent.network)


def _new_model(
    settings: NeuronSettings,
    classes: list[str],
    training: Sequence[Tree],
    absolute: bool,
    own: OwnNetwork | None,
) -> NeuronModel:
    usual = MORPHOCLASS_FEATURES if settings.arch == "morphoclass" else get_args(NodeFeature)
    features = settings.features or list(usual)
    card = NeuronCard(
        title=settings.title,
        classes=classes,
        neurites=settings.neurites,
        features=features,
        arch=settings.arch if own is None else "own",
        absolute=absolute,
        **fit_scaler(training, features, settings.scaler),
    )
    return NeuronModel.new(card, own)


def cross_validate(
    settings: CrossValidateSettings, own: OwnNetwork | None = None
) -> Job[Confusion]:
    if isinstance(own, torch.nn.Module) or settings.validation_table or not settings.trains:
        raise TomoloopError(
            "Each fold trains a new network on --table alone. Give `network` as a function, and "
            "no other table or tool."
        )
    listed = listed_in(settings)
    folds, rows = folds_of(listed, settings.folds), {}
    for number, fold in enumerate(sorted(set(folds)), 1):
        folder = settings.folder / f"fold_{number}"
        yield Notice(f"Fold {fold} is left out of the run in {folder}.")
        resume = settings.resume and RunFolder(folder, settings.title).state.exists()
        given = {name: value for name, value in settings.given().items() if name != "folds"}
        one_fold = NeuronSettings.parse(
            {"output": folder, "validation": 0, "resume": resume}, given
        )
        rest = [one for one, its in zip(listed, folds, strict=True) if its != fold]
        trainer = yield from trainer_for(one_fold, own, rest)
        finished = yield from trainer.run()
        model = NeuronModel.load(finished.weights, own)
        for index in (index for index, its in enumerate(folds) if its == fold):
            one = listed[index]
            chances = model.classify(read_tree(one.file, model.card.neurites))
            row = prediction_row(one.file, model.card.classes, chances)
            rows[index] = row | {"true": one.label, "fold": fold}
    ordered = [rows[index] for index in range(len(listed))]
    confusion = Confusion.of([one.label for one in listed], [str(row["label"]) for row in ordered])
    write_table(settings.folder / "predictions.csv", ordered)
    confusion.write(settings.folder / "confusion.csv")
    return confusion
