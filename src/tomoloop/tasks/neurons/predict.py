"""Classifying morphologies."""

from pathlib import Path

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.engine.devices import choose_device
from tomoloop.events import Job, Progress, Written
from tomoloop.io.confusion import Confusion
from tomoloop.io.morphologies import MORPHOLOGY_SUFFIXES
from tomoloop.io.outputs import protect_inputs, require_room_for
from tomoloop.io.paths import expand
from tomoloop.settings.neurons import (
    NeuronEvaluateSettings,
    NeuronModelSettings,
    NeuronPredictSettings,
)
from tomoloop.tasks.classification import prediction_row, write_predictions
from tomoloop.tasks.neurons.graphs import read_tree, read_trees
from tomoloop.tasks.neurons.model import NeuronModel, OwnNetwork
from tomoloop.tasks.neurons.table import listed_in


def predict(settings: NeuronPredictSettings, own: OwnNetwork | None = None) -> Job[BatchResult]:
    found = (file for item in settings.data for file in expand(Path(item), MORPHOLOGY_SUFFIXES))
    files = list(dict.fromkeys(found))
    protect_inputs(files, [settings.output])
    require_room_for(settings.output, settings.overwrite)
    model = _load(settings, own)
    rows: list[dict[str, object]] = []

    def work(file: Path) -> Job[Written]:
        yield Progress("Classifying", len(rows) / len(files))
        chances = model.classify(read_tree(file, model.card.neurites))
        rows.append(prediction_row(file, model.card.classes, chances))
        return Written(file.name, ())

    result = yield from for_each(files, str, work)
    if rows:
        yield from write_predictions(settings.output, rows, result)
    return result


def evaluate(settings: NeuronEvaluateSettings, own: OwnNetwork | None = None) -> Job[Confusion]:
    listed, model = listed_in(settings), _load(settings, own)
    trees = yield from read_trees([one.file for one in listed], model.card.neurites)
    classes = model.card.classes
    found = [classes[int(model.classify(tree).argmax())] for tree in trees]
    confusion = Confusion.of([one.label for one in listed], found, classes)
    if settings.output:
        confusion.write(settings.output / "confusion.csv")
    return confusion


def _load(settings: NeuronModelSettings, own: OwnNetwork | None) -> NeuronModel:
    model = NeuronModel.load(settings.model, own)
    model.network.to(choose_device(settings.gpu).handle)
    return model
