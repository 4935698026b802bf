"""The jobs as plain functions. Keywords are the fields of the settings that each one names.

Each takes `on_event`, a function that is called with every event in `tomoloop.events`.
Without it, notices go to the `tomoloop` logger. Each imports its own job, since not all need torch.
"""

import logging
import threading
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tomoloop.engine.batch import BatchResult
from tomoloop.errors import TomoloopError
from tomoloop.events import Event, Listener, Notice, run
from tomoloop.io.documents import read_settings
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import find_volumes, open_source
from tomoloop.settings import (
    DenoiserSettings,
    DenoiseSettings,
    DistillSettings,
    EvaluateSettings,
    ExtractSettings,
    PickSettings,
    PredictSettings,
    SegmentSettings,
    Settings,
    TrainSettings,
)
from tomoloop.tasks.segment.report import Evaluation

Model = TypeVar("Model", bound=Settings)


def log(event: Event) -> None:
    if isinstance(event, Notice):
        level = logging.WARNING if event.warning else logging.INFO
        logging.getLogger("tomoloop").log(level, "%s", event.text)


def parse(
    model: type[Model], config: str | Path | None, options: dict[str, Any], /, **named: Any
) -> Model:
    given = {name: value for name, value in named.items() if value is not None}
    return model.parse(given | options, read_settings(Path(config)) if config else {})


def extract(
    data: Any = None,
    labels: Any = None,
    output: Any = None,
    *,
    on_event: Listener = log,
    **options: Any,
) -> Path:
    """Cut tomograms and labels (paths, arrays or `Volume`s) into a set. See `ExtractSettings`."""
    from tomoloop.tasks.segment import extract as extraction

    settings = parse(ExtractSettings, None, options, data=data, labels=labels, output=output)
    return run(extraction.extract(settings), on_event)


def train(
    data: Any = None,
    *,
    config: str | Path | None = None,
    stop: threading.Event | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Any:
    """Train on sets until the budget is spent or `stop` is set. See `TrainSettings`."""
    from tomoloop.tasks.segment import train as training

    settings = parse(TrainSettings, config, options, data=data)
    return run(training.train(settings, stop), on_event)


def train_denoiser(
    even: Any = None,
    odd: Any = None,
    *,
    config: str | Path | None = None,
    stop: threading.Event | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Any:
    """Train a denoiser on halves or, with `data`, on single maps. See `DenoiserSettings`."""
    from tomoloop.tasks.denoise import train as denoiser_training

    settings = parse(DenoiserSettings, config, options, even=even, odd=odd)
    return run(denoiser_training.train_denoiser(settings, stop), on_event)


def distill(
    data: Any = None,
    targets: Any = None,
    *,
    config: str | Path | None = None,
    stop: threading.Event | None = None,
    on_event: Listener = log,
    **options: Any,
) -> Any:
    """Train a general denoiser on raw and denoised pairs. See `DistillSettings`."""
    from tomoloop.tasks.denoise import train as denoiser_training

    settings = parse(DistillSettings, config, options, data=data, targets=targets)
    return run(denoiser_training.distill(settings, stop), on_event)


def denoise(
    data: Any = None,
    model: Any = None,
    output: Any = None,
    *,
    on_event: Listener = log,
    **options: Any,
) -> list[Path]:
    """Write a file for each tomogram, or each `even` with its `odd`. See `DenoiseSettings`."""
    from tomoloop.tasks.denoise import predict as denoising

    settings = parse(DenoiseSettings, None, options, data=data, model=model, output=output)
    return paths_of(run(denoising.denoise(settings), on_event))


def segment(
    data: Any,
    model: Any = None,
    output: Any = None,
    *,
    on_event: Listener = log,
    **options: Any,
) -> list[Path]:
    """Write a file for each tomogram and feature. See `SegmentSettings`.

    If some tomograms fail, the rest are still done before the error is raised.
    """
    from tomoloop.tasks.segment import predict as prediction

    settings = parse(SegmentSettings, None, options, data=data, model=model, output=output)
    return paths_of(run(prediction.segment(settings), on_event))


def pick(
    feature: str, data: Any, output: Any, *, on_event: Listener = log, **options: Any
) -> list[Path]:
    """Write the coordinates of a feature in each segmentation. See `PickSettings`."""
    from tomoloop.tasks import pick as picking

    settings = PickSettings.parse({"feature": feature, "data": data, "output": output, **options})
    return paths_of(run(picking.pick(settings), on_event))


def paths_of(result: BatchResult) -> list[Path]:
    if result.failed:
        raise TomoloopError("\n".join(failure.message for failure in result.failed))
    return result.paths


def predict(
    data: Any, model: Any = None, *, on_event: Listener = log, **options: Any
) -> dict[str, NDArray[np.float32]]:
    """Each feature's probability in one tomogram, in memory. See `PredictSettings`."""
    from tomoloop.tasks.segment import predict as prediction

    settings = PredictSettings.parse({"model": model, **options})
    sources = find_volumes([data])
    if len(sources) > 1:
        raise TomoloopError(f"{data} holds {len(sources)} tomograms. For several, use `segment`.")
    return run(prediction.predict(open_source(sources[0]), settings), on_event)


def evaluate(
    prediction: Any, labels: Any, *, on_event: Listener = log, **options: Any
) -> Evaluation:
    """Score segmentations, or the result of `predict`, against labels. See `EvaluateSettings`."""
    from tomoloop.tasks.segment import evaluate as evaluation

    if isinstance(prediction, dict):
        prediction = [Volume(array, name=f"volume__{f}") for f, array in prediction.items()]
    settings = EvaluateSettings.parse({"prediction": prediction, "labels": labels, **options})
    return run(evaluation.evaluate(settings), on_event)
