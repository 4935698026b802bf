"""What a job tells its listeners. Events are frozen, so they can cross threads."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar


@dataclass(frozen=True)
class Notice:
    """Something the user should know. A warning may change how far to trust the result."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Progress:
    label: str
    fraction: float


@dataclass(frozen=True)
class Step:
    """One update of the weights. `fraction` is the share of the budget that is spent."""

    number: int
    loss: float
    fraction: float
    elapsed: float
    remaining: float


@dataclass(frozen=True)
class Epoch:
    """Loss and metrics by name. `validation` is empty when nothing could be held out."""

    number: int
    elapsed: float
    learning_rate: float
    training: Mapping[str, float]
    validation: Mapping[str, float]


@dataclass(frozen=True)
class Preview:
    """What the current weights make of part of a tomogram: probability x 127 for each feature."""

    tomogram: str
    start: tuple[int, int, int]
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Glimpse:
    """One training patch as RGB pictures: the image, its target and the prediction."""

    source: str
    panels: Sequence[Any]


@dataclass(frozen=True)
class Checkpoint:
    """The weights file now holds a better model."""

    weights: Path


@dataclass(frozen=True)
class Finished:
    """Training ended, at the end of its budget or on request."""

    folder: Path
    weights: Path
    history: tuple[Epoch, ...]
    completed: bool


@dataclass(frozen=True)
class Written:
    """The outputs for one input are on disk. `skipped` says that they already were."""

    name: str
    paths: tuple[Path, ...]
    skipped: bool = False


@dataclass(frozen=True)
class Failed:
    """One input of a batch failed; the rest go on."""

    name: str
    message: str


Event = (
    Notice | Progress | Step | Epoch | Preview | Glimpse | Checkpoint | Finished | Written | Failed
)
Listener = Callable[[Event], object]

Result = TypeVar("Result")
Job = Generator[Event, None, Result]


def run(job: Job[Result], listener: Listener = lambda event: None) -> Result:
    """Drive a job to its end. If the listener raises, the job is closed and cleans up."""
    try:
        while True:
            listener(next(job))
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        job.close()
