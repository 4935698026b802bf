"""Classes of neuron morphologies. Keywords are the flags of `tomoloop neurons`.

`network` is a torch module of your own, or a function from the numbers of features and classes to
one. It takes a torch-geometric batch, and returns (neurons, classes) logits.
"""

import threading
from pathlib import Path
from typing import Any

from tomoloop.api import log, parse, paths_of
from tomoloop.events import Listener, run
from tomoloop.io.confusion import Confusion
from tomoloop.settings import neurons as models
from tomoloop.tasks.neurons import predict as prediction
from tomoloop.tasks.neurons import train as training


def train(
    table: Any = None,
    *,
    network: Any = None,
    config: str | Path | None = None,
    stop: threading.Event | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Any:
    """Train on the morphologies that a table lists. See `NeuronSettings`."""
    settings = parse(models.NeuronSettings, config, options, table=table)
    return run(training.train(settings, stop, network), on_event)


def cross_validate(
    table: Any,
    *,
    network: Any = None,
    config: str | Path | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Confusion:
    """Score each neuron with a model that never saw its group. See `CrossValidateSettings`."""
    settings = parse(models.CrossValidateSettings, config, options, table=table)
    return run(training.cross_validate(settings, network), on_event)


def predict(
    data: Any,
    model: Any,
    output: Any,
    *,
    network: Any = None,
    on_event: Listener = log,
    **options: Any,
) -> Path:
    """Write a table of classes. See `NeuronPredictSettings`."""
    settings = parse(
        models.NeuronPredictSettings, None, options, data=data, model=model, output=output
    )
    return paths_of(run(prediction.predict(settings, network), on_event))[0]


def evaluate(
    table: Any, model: Any, *, network: Any = None, on_event: Listener = log, **options: Any
) -> Confusion:
    """Score a model on labelled morphologies. See `NeuronEvaluateSettings`."""
    settings = parse(models.NeuronEvaluateSettings, None, options, table=table, model=model)
    return run(prediction.evaluate(settings, network), on_event)
