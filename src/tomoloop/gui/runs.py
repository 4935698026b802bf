"""Starting and steering a training run of any task, and what its plots show."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer

from tomoloop.errors import TomoloopError
from tomoloop.events import Epoch, Event, Finished, Glimpse, Job, Listener, Preview, Step
from tomoloop.gui.jobs import Work
from tomoloop.gui.layers import REDRAW_MS
from tomoloop.gui.overlay import Overlay
from tomoloop.gui.state import TRAINING, State
from tomoloop.io.runs import RunFolder, RunState
from tomoloop.settings import LoopSettings
from tomoloop.tasks.steering import Steering, View

# Short epochs keep the plots moving, and training ends while the user is still at the screen.
VIEWER_DEFAULTS = {"minutes": 3.0, "steps_per_epoch": 50}
FOLLOW_MS = 250
# Without a graphics card, each repaint of the window takes both cores from training. So plots and
# clocks move along with the preview or, where none comes, this often.
BEAT_MS = 3000


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02d}"


class RunControl:
    """One run trains at a time, whatever its task."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.steering = Steering()
        self.epochs: list[Epoch] = []
        self.glimpse: Glimpse | None = None
        self.started: float | None = None
        self.saved = RunState(completed=True)
        """How far the chosen run had come when it was last saved."""
        self.listeners: list[Listener] = []
        self.followers: list[Callable[[], object]] = []
        """Called several times a second during a run."""
        self._work: Work | None = None
        self._loaded: object = ()
        self._follower = QTimer(state, interval=FOLLOW_MS, timeout=self.follow)
        self._beat = QTimer(state, timeout=self._show_progress)

    @property
    def step(self) -> Step | None:
        return self._work.step if self._work else None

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
            self.epochs = self.saved.history
            self._work = self.started = self.glimpse = None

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
        self.started, self.glimpse = time.time(), None
        self._follower.start()
        self._beat.start(FOLLOW_MS)

    def abort(self) -> None:
        if self._work:
            self.steering.paused = False
            self._work.abort()

    def toggle_pause(self) -> None:
        self.steering.paused = not self.steering.paused
        self._show_progress()

    def stop(self) -> None:
        if self._work:
            self._work.cancel()

    def follow(self) -> None:
        for follower in self.followers:
            follower()

    def look_at(self, view: View | None, overlays: Iterable[Overlay]) -> None:
        """Ask for previews of this view."""
        if view and view != self.steering.view:
            for overlay in overlays:
                overlay.forget_outside(view.region)
        self.steering.view = view

    def _show_progress(self) -> None:
        if self._work and self.step:
            doing = "Paused" if self.steering.paused else "Training"
            self._work.label = f"{doing}, {clock(self.step.remaining)} left"
            self._work.fraction = self.step.fraction
            self._beat.setInterval(BEAT_MS)
            self.state.touch()

    def on_event(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)
        if isinstance(event, Preview):
            self._beat.start(REDRAW_MS)
        elif isinstance(event, Glimpse):
            self.glimpse = event
        elif isinstance(event, Epoch):
            self.epochs = [*self.epochs, event]

    def on_end(self) -> None:
        self._follower.stop()
        self._beat.stop()
        self._loaded = ()
        self.state.select()

    def on_done(self, finished: Finished) -> None:
        outcome = "trained" if finished.completed else "stopped and saved"
        self.state.say(f"{finished.folder.name} is {outcome}.")
