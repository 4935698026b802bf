"""A table of morphologies to a trained classifier, or to cross-validated scores."""

import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import torch

from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.io.confusion import Confusion
from tomoloop.io.documents import write_table
from tomoloop.io.morphologies import Listed, read_neuron_table
from tomoloop.io.runs import RunFolder
from tomoloop.settings.base import flag
from tomoloop.settings.neurons import (
    CrossValidateSettings,
    NeuronSettings,
    NodeFeature,
    TableSettings,
)
from tomoloop.tasks import groups
from tomoloop.tasks.classification import prediction_row, require_classes
from tomoloop.tasks.neurons.graphs import read_tree, read_trees
from tomoloop.tasks.neurons.model import NeuronCard, NeuronModel, OwnNetwork, fit_scaler
from tomoloop.tasks.neurons.task import NeuronTask
from tomoloop.tasks.training import begin, with_optimiser
from tomoloop.tasks.workbench.perform import perform

RATE = 3e-3  # for our network


def train(
    settings: NeuronSettings, stop: threading.Event | None = None, own: OwnNetwork | None = None
) -> Job[Any]:
    if settings.preview or settings.export_validation:
        raise TomoloopError(
            "Neurons have no patches to write. Look at them in the viewer's Neurons dock."
        )
    return perform(trainer_for(settings, own), settings, stop)


def listed_in(settings: TableSettings) -> list[Listed]:
    if settings.table is None:
        raise TomoloopError("Give a --table with the columns file and label.")
    return read_neuron_table(settings.table, settings.root)


def trainer_for(
    settings: NeuronSettings, own: OwnNetwork | None = None, listed: Sequence[Listed] = ()
) -> Job[Trainer[Any]]:
    """`listed` is the part of the table to use, if not all."""
    settings, device, start = begin(settings)
    if (
        settings.arch == "default"
        and own is None
        and not (start or settings.changed("lr_start", "optimiser"))
    ):
        settings = settings.parse({"lr_start": RATE}, settings.given())
    settings, listed = with_optimiser(settings, "adamw"), list(listed or listed_in(settings))
    if settings.validation_table:
        others = read_neuron_table(settings.validation_table, settings.root)
        if both := {one.file.resolve() for one in listed} & {one.file.resolve() for one in others}:
            raise TomoloopError(
                f"{min(both)} is in --table and in --validation-table. Take it out of one."
            )
        listed, held = listed + others, [False] * len(listed) + [True] * len(others)
    else:
        labels = [one.label for one in listed]
        held = groups.hold_out(
            [one.group for one in listed], settings.validation, settings.split_seed, labels
        )
    yield groups.describe_split("Neurons", held, settings.validation)
    classes = require_classes([one.label for one in listed], settings.table)

    parent = NeuronModel.load(start, own) if start else None
    for name in settings.changed("neurites", "features", "arch") if parent else ():
        if parent and getattr(settings, name) != getattr(parent.card, name):
            raise TomoloopError(
                f"Fine-tuning cannot change {flag(name)}. Leave out that or --weights."
            )
    trees = yield from read_trees(
        [one.file for one in listed], parent.card.neurites if parent else settings.neurites
    )
    absolute = parent.card.absolute if parent else not all(tree.has_soma for tree in trees)
    trees = [tree.positioned(absolute) for tree in trees]
    training, validation = (
        [
            (tree, classes.index(one.label))
            for tree, one, out in zip(trees, listed, held, strict=True)
            if out == side
        ]
        for side in (False, True)
    )
    torch.manual_seed(settings.seed)
    if parent and parent.card.classes == classes:
        model = NeuronModel(
            parent.card.model_copy(update={"title": settings.title}), parent.network
        )
    elif parent:
        raise TomoloopError(
            f"{start} knows the classes {', '.join(parent.card.classes)}, and the table has "
            "others. Train without --weights."
        )
    else:
        features: Any = (
            settings.features
            or get_args(NodeFeature)[: 2 if settings.arch == "morphoclass" else None]
        )
        scaler = fit_scaler([tree for tree, _ in training], features, settings.scaler)
        arch: Any = settings.arch if own is None else "own"
        card = NeuronCard(
            title=settings.title,
            classes=classes,
            neurites=settings.neurites,
            features=features,
            arch=arch,
            absolute=absolute,
            **scaler,
        )
        model = NeuronModel.new(card, own)
    # A few dozen neurons are too few to choose an epoch by.
    return NeuronTask(model, settings, device, training, validation).trainer(keep_latest=True)


def cross_validate(
    settings: CrossValidateSettings, own: OwnNetwork | None = None
) -> Job[Confusion]:
    if isinstance(own, torch.nn.Module) or settings.changed(
        "validation_table", "check", "find_batch_size", "preview", "export_validation"
    ):
        raise TomoloopError(
            "Each fold trains a new network on --table alone. Give `network` as a function, and "
            "no other table or tool."
        )
    listed = listed_in(settings)
    folds, rows = _folds(listed, settings.folds), {}
    for number, fold in enumerate(sorted(set(folds)), 1):
        folder = settings.folder / f"fold_{number}"
        yield Notice(f"Fold {fold} is left out of the run in {folder}.")
        resume = settings.resume and RunFolder(folder, settings.title).state.exists()
        given = {name: value for name, value in settings.given().items() if name != "folds"}
        one_fold = NeuronSettings.parse(
            {"output": folder, "validation": 0, "resume": resume}, given
        )
        rest = [one for one, its in zip(listed, folds, strict=True) if its != fold]
        finished = yield from (yield from trainer_for(one_fold, own, rest)).run()
        model = NeuronModel.load(finished.weights, own)
        for index in (index for index, its in enumerate(folds) if its == fold):
            one = listed[index]
            chances = model.classify(read_tree(one.file, model.card.neurites))
            rows[index] = prediction_row(one.file, model.card.classes, chances) | {
                "true": one.label,
                "fold": fold,
            }
    ordered = [rows[index] for index in range(len(listed))]
    confusion = Confusion.of([one.label for one in listed], [str(row["label"]) for row in ordered])
    write_table(settings.folder / "predictions.csv", ordered)
    confusion.write(settings.folder / "confusion.csv")
    return confusion


def _folds(listed: Sequence[Listed], count: int) -> list[str]:
    """The table's, or else each group, largest first, goes where its labels are rarest."""
    if all(one.fold for one in listed):
        of_group = {one.group: str(one.fold) for one in listed}
        if split := [one.group for one in listed if one.fold != of_group[one.group]]:
            raise TomoloopError(
                f"The group {split[0]} lies in several folds. Correct or remove the fold column."
            )
    else:
        of_group, filled = {}, [Counter[str]() for _ in range(count)]
        for group, _ in Counter(one.group for one in listed).most_common():
            labels = Counter(one.label for one in listed if one.group == group)
            costs = [(sum(fold[k] * n for k, n in labels.items()), fold.total()) for fold in filled]
            filled[best := costs.index(min(costs))] += labels
            of_group[group] = str(best)
    if len(set(of_group.values())) < 2:
        raise TomoloopError("The table has one group or fold, and cross-validation needs several.")
    return [of_group[one.group] for one in listed]
