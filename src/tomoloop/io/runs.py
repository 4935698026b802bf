"""The run folder: best weights, log, settings and what resuming needs."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from filelock import FileLock, Timeout
from pydantic import ConfigDict, Field

from tomoloop.errors import TomoloopError
from tomoloop.events import Epoch
from tomoloop.io.atomic import writing_to
from tomoloop.io.documents import Document, read_settings, read_text, write_settings, write_table
from tomoloop.io.models import Arrays, read_arrays, write_arrays
from tomoloop.io.paths import matches
from tomoloop.settings import LoopSettings
from tomoloop.settings.base import flag
from tomoloop.settings.loop import WatchSettings
from tomoloop.settings.training import ToolSettings

Loop = TypeVar("Loop", bound=LoopSettings)

OF_ONE_START = {"resume", "output", "gpu", *ToolSettings.model_fields}
LOG = "training_log.csv"


class RunState(Document):
    """How far a run has come. The arrays that go with it are stored beside it."""

    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")
    kind: ClassVar[str] = "resume state"
    step: int = 0
    elapsed: float = 0.0
    best_loss: float | None = None
    completed: bool = False
    unfrozen_at: tuple[int, float] | None = None
    """The step, and the share of the budget, at which the encoder was freed."""
    history: list[Epoch] = Field(default_factory=list)


class RunFolder:
    def __init__(self, path: Path, title: str) -> None:
        self.path = path
        self.weights = self.path / f"{title}.safetensors"
        self.log = self.path / LOG
        self.settings = self.path / "settings.toml"
        self.state = self.path / "resume.state"
        self._starting = self.path / ".starting"
        self.checkpoints = self.path / "checkpoints"
        self.frozen_weights = self.checkpoints / "frozen.safetensors"

    def weights_after(self, epoch: int) -> Path:
        return self.checkpoints / f"epoch_{epoch:07d}.safetensors"

    def prune(self, keep: int) -> None:
        for weights in sorted(self.checkpoints.glob("epoch_*.safetensors"))[:-keep]:
            for file in self.checkpoints.glob(f"{weights.stem}.*"):
                file.unlink()

    def check(self, settings: Loop) -> Loop:
        """Refuse to replace a run. To resume one, return its settings with any new budget."""
        if self._starting.exists() and not self.state.exists():
            # It was cut off before its first checkpoint, so it starts again.
            return settings.model_copy(update={"resume": False})
        if not settings.resume:
            if self.state.exists():
                raise TomoloopError(
                    f"{self.path} already holds a run. Go on with it with --resume, "
                    f"or choose another {'--output' if settings.output else '--title'}."
                )
            for path in (
                self.weights,
                self.weights.with_suffix(".json"),
                self.log,
                self.settings,
                self.checkpoints,
            ):
                if path.exists():
                    raise TomoloopError(f"A run would replace {path}. Choose another --output.")
            return settings
        if not self.state.is_file():
            raise TomoloopError(
                f"{self.path} holds no run to resume. Check --title and --output, "
                "or leave out --resume to start one."
            )
        saved, given = read_settings(self.settings), _absolute(settings.given())
        started = type(settings).parse(saved)
        free = {
            *settings.alternatives,
            *settings.movable,
            *OF_ONE_START,
            *WatchSettings.model_fields,
        }
        if saved.get("patches_per_epoch"):
            given.pop("steps_per_epoch", None)
        for name in given.keys() - free:
            if given[name] not in (getattr(started, name), None, "auto"):
                raise TomoloopError(
                    f"{self.path} was started with {flag(name)} {getattr(started, name)}, and "
                    "resuming cannot change that. Leave it out, or start a new run with --weights."
                )
        for name in settings.movable - {name for name, value in given.items() if value}:
            for path in map(Path, saved[name] if isinstance(saved.get(name), list) else []):
                if not (path.exists() or matches(path)):
                    raise TomoloopError(
                        f"The run's data are no longer at {path}. Give them with {flag(name)}."
                    )
        return type(settings).parse(
            {k: v for k, v in given.items() if v not in (None, "auto")}, saved
        )

    @contextmanager
    def claim(self, settings: LoopSettings) -> Iterator[None]:
        """Keep other processes out. The system frees the lock if this one is killed."""
        try:
            with writing_to(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise TomoloopError(
                f"Another process is training in {self.path}. Stop it, or choose another --title."
            ) from None
        with lock:
            if not settings.resume:
                self.check(settings)  # Another run may have come and gone while the data loaded.
                with writing_to(self.path):
                    self._starting.touch()
            yield

    def save(self, settings: LoopSettings, state: RunState, arrays: Arrays) -> None:
        resolved = settings.model_copy(update=_absolute(settings.given()))
        write_settings(self.settings, resolved, exclude=OF_ONE_START)
        if state.history:
            write_table(self.log, map(log_row, state.history))
        write_arrays(self.state, arrays, state)
        self._starting.unlink(missing_ok=True)

    def load(self) -> tuple[RunState, Arrays]:
        arrays, document = read_arrays(self.state)
        return RunState.parse(document, self.state), arrays


def _absolute(value: Any) -> Any:
    """So that a run can resume from another working folder."""
    if isinstance(value, dict):
        return {name: _absolute(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_absolute(item) for item in value]
    return value.absolute() if isinstance(value, Path) else value


def log_row(epoch: Epoch) -> dict[str, object]:
    return {
        "epoch": epoch.number,
        "seconds": epoch.elapsed,
        "learning_rate": epoch.learning_rate,
        **epoch.training,
        **{f"val_{name}": value for name, value in epoch.validation.items()},
    }


def read_log(folder: Path) -> list[Epoch]:
    """A log is replaced whole, so it can be read while its run goes on elsewhere."""
    path = folder if folder.is_file() else folder / LOG
    if not path.is_file():
        raise TomoloopError(f"{folder} has no {LOG}. Give a run folder, after its first epoch.")
    epochs = []
    try:
        for row in csv.DictReader(read_text(path).splitlines()):
            values = {name: float(text) for name, text in row.items() if text}
            number, seconds, rate = map(values.pop, ("epoch", "seconds", "learning_rate"))
            held_out = {
                k.removeprefix("val_"): v for k, v in values.items() if k.startswith("val_")
            }
            training = {k: v for k, v in values.items() if not k.startswith("val_")}
            epochs.append(Epoch(int(number), seconds, rate, training, held_out))
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise TomoloopError(
            f"{path} is not a log that tomoloop wrote ({error!r}). Restore it."
        ) from None
    return epochs
