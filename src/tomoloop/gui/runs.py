"""Starting and steering a training run of any task, and what its plots show."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer

from tomoloop.errors import TomoloopError
from tomoloop.events import Epoch, Event, Finished, Glimpse, Job, Listener, Step
from tomoloop.gui.jobs import Work
from tomoloop.gui.state import TRAINING, State
from tomoloop.io.runs import RunFolder, RunState
from tomoloop.settings import LoopSettings
from tomoloop.tasks.steering import Steering

# Short epochs keep the plots moving, and training ends while the user is still at the screen.
VIEWER_DEFAULTS = {"minutes": 3.0, "steps_per_epoch": 50}
TICK_MS = 200


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02d}"


class RunControl:
    """One run trains at a time, whatever its task."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.steering = Steering()
        self.epochs: list[Epoch] = []
        self.step: Step | None = None
        self.glimpse: Glimpse | None = None
        self.started: float | None = None
        self.saved = RunState(completed=True)
        """How far the chosen run had come when it was last saved."""
        self.listeners: list[Listener] = []
        self.followers: list[Callable[[], object]] = []
        """Called several times a second during a run."""
        self._shown = ""
        self._work: Work | None = None
        self._loaded: object = ()
        self._timer = QTimer(state, interval=TICK_MS)
        self._timer.timeout.connect(self.tick)

    @property
    def running(self) -> bool:
        return self._work is not None and self.state.jobs[TRAINING] is self._work

    def show_saved(self, folder: Path | None) -> None:
        """Between runs, show the curves of the chosen one."""
        if self.running or self._loaded == folder:
            return
        self._loaded, self.saved = folder, RunState(completed=True)
        if folder and (run := RunFolder(folder, folder.name)).state.exists():
            self.saved = run.load()[0]
        if self.saved.history != self.epochs:
            self.epochs, self.step, self.started, self.glimpse = (
                self.saved.history,
                None,
                None,
                None,
            )

    @property
    def ready(self) -> bool:
        return self.state.entry is not None

    def folders(self) -> list[Path]:
        """Of the runs that there are."""
        raise NotImplementedError

    def builder(self, settings: Any) -> Callable[[], Job[Any]]:
        """A job, to be started in a thread, that returns the trainer for these settings."""
        raise NotImplementedError

    def train(self, settings: Any) -> None:
        raise NotImplementedError

    def resume(self, title: str | None, changes: dict[str, Any]) -> None:
        """None is the chosen run."""
        raise NotImplementedError

    def launch(self, settings: LoopSettings, start: Callable[[Steering], Job[Finished]]) -> None:
        """`start` is called in the thread."""
        if self.state.jobs[TRAINING]:
            raise TomoloopError("Training is already running. Stop it first.")
        self.show_saved(settings.folder if settings.resume else None)
        steering = self.steering = Steering()
        self._work = Work(
            "Starting",
            lambda: start(steering),
            self.on_done,
            self.on_event,
            self.on_end,
            steering.stop,
        )
        self.state.jobs.start(TRAINING, self._work)
        self.step, self.started, self.glimpse = None, time.time(), None
        self._timer.start()

    def abort(self) -> None:
        if self._work:
            self.steering.paused = False
            self._work.abort()

    def toggle_pause(self) -> None:
        self.steering.paused = not self.steering.paused

    def stop(self) -> None:
        if self._work:
            self._work.cancel()

    def tick(self) -> None:
        if self._work and self.step:
            doing = "Paused" if self.steering.paused else "Training"
            self._work.label = f"{doing}, {clock(self.step.remaining)} left"
            self._work.fraction = self.step.fraction
        # Each repaint takes a core from training.
        if self._work and self._shown != (shown := self._work.label):
            self._shown = shown
            self.state.ticked.emit()
        for follower in self.followers:
            follower()

    def on_event(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)
        if isinstance(event, Step):
            self.step = event
        elif isinstance(event, Glimpse):
            self.glimpse = event
            self.state.touch()
        elif isinstance(event, Epoch):
            self.epochs = [*self.epochs, event]
            self.state.touch()

    def on_end(self) -> None:
        self._timer.stop()
        self._loaded = ()
        self.state.select()

    def on_done(self, finished: Finished) -> None:
        outcome = "trained" if finished.completed else "stopped and saved"
        self.state.say(f"{finished.folder.name} is {outcome}.")
