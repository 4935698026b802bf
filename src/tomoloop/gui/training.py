"""The training run that the viewer started, and what its plots show."""

import time
from typing import Any

from qtpy.QtCore import QTimer

from tomoloop.errors import TomoloopError
from tomoloop.events import Epoch, Event, Finished, Job, Step
from tomoloop.gui.jobs import Work
from tomoloop.gui.results import Results
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import TASK, TRAINING, State
from tomoloop.io.runs import RunFolder, RunState
from tomoloop.settings import TrainSettings
from tomoloop.tasks.steering import Steering, View

# Short epochs keep the plots moving, and training ends while the user is still at the screen.
VIEWER_DEFAULTS = {"minutes": 3.0, "steps_per_epoch": 50}
TICK_MS = 200


class Training:
    def __init__(self, state: State, scene: Scene, results: Results) -> None:
        self.state, self.scene, self.results = state, scene, results
        self.steering = Steering()
        self.epochs: list[Epoch] = []
        self.step: Step | None = None
        self.started: float | None = None
        self.saved = RunState(completed=True)
        """How far the chosen run had come when it was last saved."""
        self._loaded: object = None
        self._timer = QTimer(state, interval=TICK_MS)
        self._timer.timeout.connect(self._tick)

    @property
    def running(self) -> bool:
        return self.state.jobs[TRAINING] is not None

    def sync(self) -> None:
        """Between runs, show the curves of the chosen one."""
        project, run = self.state.project, self.results.run
        if self.running or self._loaded == (project, run):
            return
        self._loaded, self.saved = (project, run), RunState(completed=True)
        if project and run:
            folder = RunFolder(project.run_folder(run), run)
            self.saved = folder.load()[0] if folder.state.exists() else self.saved
        if self.saved.history != self.epochs:
            self.epochs, self.step, self.started = self.saved.history, None, None

    def start(self, options: dict[str, Any], parent: str | None = None) -> None:
        project, _ = self.state.current()
        title = options.get("title") or project.new_run_name()
        weights = {"weights": project.run_folder(parent)} if parent else {}
        settings = TrainSettings.parse(
            {**options, **weights, **self._where(title)}, VIEWER_DEFAULTS
        )
        if title in project.runs():
            raise TomoloopError(f"There is already a model called {title}. Choose another --title.")
        self._launch(settings, [])

    def resume(self) -> None:
        settings = TrainSettings.parse({**self._where(str(self.results.run)), "resume": True})
        self._launch(settings, list(self.saved.history))

    def toggle_pause(self) -> None:
        self.steering.paused = not self.steering.paused

    def stop(self) -> None:
        if work := self.state.jobs[TRAINING]:
            work.cancel()

    def _where(self, title: str) -> dict[str, Any]:
        project, _ = self.state.current()
        return {"title": title, "project": project.folder, "output": project.run_folder(title)}

    def _launch(self, settings: TrainSettings, history: list[Epoch]) -> None:
        if self.running:
            raise TomoloopError("Training is already running.")
        project, _ = self.state.current()
        steering = self.steering = Steering()

        def start() -> Job[Finished]:
            from tomoloop.tasks.segment.live import train_live

            return train_live(project, settings, steering)

        work = Work("Starting", start, self._on_done, self._on_event, self._on_end, steering.stop)
        self.state.jobs.start(TRAINING, work)
        self.epochs, self.step, self.started = history, None, time.time()
        self.results.training = settings.title
        self.results.choose(settings.title)
        self._timer.start()

    def _tick(self) -> None:
        entry, flat = self.state.entry, self.scene.viewer.dims.ndisplay == 2
        watching = (
            self.results.run == self.results.training and self.scene.layer("tomogram") is not None
        )
        view = View(entry.name, self.scene.visible()) if entry and flat and watching else None
        if view and view != self.steering.view:
            self.results.forget_previews_outside(view.region)
        self.steering.view = view
        self.state.ticked.emit()

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Step):
            self.step = event
        elif isinstance(event, Epoch):
            self.epochs = [*self.epochs, event]
            self.state.select()
        elif self.results.run == self.results.training:
            self.results.add_preview(event)

    def _on_end(self) -> None:
        self._timer.stop()
        self.results.training, self._loaded = None, None
        self.state.select()

    def _on_done(self, finished: Finished) -> None:
        self.state.say(
            f"{finished.folder.name} is {'trained' if finished.completed else 'stopped and saved'}."
        )
        if (
            finished.completed
            and not self.state.jobs[TASK]
            and self.results.run == finished.folder.name
        ):
            self.results.predict()
