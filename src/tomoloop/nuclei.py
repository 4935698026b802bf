"""Nuclei in 2D images. Keywords are the flags of `tomoloop nuclei`."""

import threading
from pathlib import Path
from typing import Any

from tomoloop.api import log, parse, paths_of
from tomoloop.events import Listener, run
from tomoloop.settings.images import NucleiEvaluateSettings, NucleiPredictSettings, NucleiSettings
from tomoloop.tasks.nuclei import evaluate as evaluation
from tomoloop.tasks.nuclei import predict as prediction
from tomoloop.tasks.nuclei import train as training


def train(
    images: Any = None,
    instances: Any = None,
    types: Any = None,
    *,
    config: str | Path | None = None,
    stop: threading.Event | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Any:
    """Train until the budget is spent or `stop` is set. See `NucleiSettings`."""
    settings = parse(
        NucleiSettings, config, options, images=images, instances=instances, types=types
    )
    return run(training.train(settings, stop), on_event)


def predict(
    data: Any, model: Any, output: Any, *, on_event: Listener = log, **options: Any
) -> list[Path]:
    """Write instances, types and a table for each image. See `NucleiPredictSettings`."""
    settings = parse(NucleiPredictSettings, None, options, data=data, model=model, output=output)
    return paths_of(run(prediction.predict(settings), on_event))


def evaluate(
    prediction: Any, instances: Any, types: Any = None, *, on_event: Listener = log, **options: Any
) -> evaluation.NucleiScores:
    """Score predictions against reference masks. See `NucleiEvaluateSettings`."""
    settings = parse(
        NucleiEvaluateSettings,
        None,
        options,
        prediction=prediction,
        instances=instances,
        types=types,
    )
    return run(evaluation.evaluate(settings), on_event)
