"""Training a segmentation model on the project."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tomoloop.events import Event, Finished, Job
from tomoloop.gui.results import Results
from tomoloop.gui.runs import VIEWER_DEFAULTS, RunControl
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import TASK, State
from tomoloop.settings import TrainSettings
from tomoloop.tasks.steering import Steering


class Training(RunControl):
    def __init__(self, state: State, scene: Scene, results: Results) -> None:
        super().__init__(state)
        self.scene, self.results = scene, results
        self.followers.append(self._follow_view)
        self.listeners.append(self._add_preview)

    def sync(self) -> None:
        project, run = self.state.project, self.results.run
        self.show_saved(project.run_folder(run) if project and run else None)

    def folders(self) -> list[Path]:
        project = self.state.project
        return [project.run_folder(run) for run in self.results.runs] if project else []

    def settings(self, options: dict[str, Any], parent: str | None = None) -> TrainSettings:
        project, _ = self.state.current()
        title = options.get("title") or project.new_run_name()
        weights = {"weights": project.run_folder(parent)} if parent else {}
        return TrainSettings.parse({**options, **weights, **self._where(title)}, VIEWER_DEFAULTS)

    def builder(self, settings: TrainSettings) -> Callable[[], Job[Any]]:
        project, _ = self.state.current()

        def build() -> Job[Any]:
            from tomoloop.tasks.segment.train import segmentation_trainer

            return segmentation_trainer(settings, project)

        return build

    def resume(self, title: str | None, changes: dict[str, Any]) -> None:
        self.train(
            TrainSettings.parse(
                {**self._where(title or str(self.results.run)), "resume": True, **changes}
            )
        )

    def _where(self, title: str) -> dict[str, Any]:
        project, _ = self.state.current()
        return {"title": title, "project": project.folder, "output": project.run_folder(title)}

    def train(self, settings: TrainSettings) -> None:
        project, _ = self.state.current()

        def start(steering: Steering) -> Job[Finished]:
            from tomoloop.tasks.segment.live import train_live

            return train_live(project, settings, steering)

        self.launch(settings, start)
        self.results.training = settings.title
        self.results.choose(settings.title)

    def _follow_view(self) -> None:
        view = self.scene.view() if self.results.run == self.results.training else None
        self.look_at(view, self.results.overlays.values())

    def _add_preview(self, event: Event) -> None:
        if self.results.run == self.results.training:
            self.results.add_preview(event)

    def on_end(self) -> None:
        self.results.training = None
        super().on_end()

    def on_done(self, finished: Finished) -> None:
        super().on_done(finished)
        chosen = self.results.run == finished.folder.name
        if finished.completed and chosen and not self.state.jobs[TASK]:
            self.results.predict()
