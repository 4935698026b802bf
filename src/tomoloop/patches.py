"""Classes of image patches. Keywords are the flags of `tomoloop patches`."""

import threading
from pathlib import Path
from typing import Any

from tomoloop.api import log, parse, paths_of
from tomoloop.events import Listener, run
from tomoloop.io.confusion import Confusion
from tomoloop.settings.images import PatchEvaluateSettings, PatchPredictSettings, PatchSettings
from tomoloop.tasks.patches import predict as prediction
from tomoloop.tasks.patches import train as training


def train(
    data: Any = None,
    *,
    config: str | Path | None = None,
    stop: threading.Event | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Any:
    """Train on a folder for each class. See `PatchSettings`."""
    return run(training.train(parse(PatchSettings, config, options, data=data), stop), on_event)


def predict(
    data: Any, model: Any, output: Any, *, on_event: Listener = log, **options: Any
) -> list[Path]:
    """Write a table of classes, or a map of each large image. See `PatchPredictSettings`."""
    settings = parse(PatchPredictSettings, None, options, data=data, model=model, output=output)
    return paths_of(run(prediction.predict(settings), on_event))


def evaluate(data: Any, model: Any, *, on_event: Listener = log, **options: Any) -> Confusion:
    """Score a model on patches of known class. See `PatchEvaluateSettings`."""
    settings = parse(PatchEvaluateSettings, None, options, data=data, model=model)
    return run(prediction.evaluate(settings), on_event)
