"""Runs of the tasks that need no project."""

import itertools
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.events import Finished, Job
from tomoloop.gui.exhibit import Exhibit
from tomoloop.gui.runs import VIEWER_DEFAULTS, RunControl
from tomoloop.gui.state import State
from tomoloop.io.models import find_weights
from tomoloop.settings.training import TaskSettings
from tomoloop.tasks.steering import Steering


class Standalone(RunControl):
    """Its runs lie in ~/tomoloop/<task>."""

    def __init__(self, state: State, viewer: Any, model: type[TaskSettings]) -> None:
        super().__init__(state)
        self.exhibit, self.model, self.task = Exhibit(viewer), model, model.command.split()[0]
        self.home = Path.home() / "tomoloop" / self.task
        self._imported: list[Path] = []
        self._chosen: Path | None = None

    @property
    def ready(self) -> bool:
        return True

    @property
    def chosen(self) -> Path | None:
        folders = self.folders()
        exists = self.running or self._chosen in folders
        return self._chosen if exists else next(reversed(folders), None)

    def folders(self) -> list[Path]:
        weights = sorted(self.home.glob("[!.]*/[!.]*.safetensors"), key=lambda f: f.stat().st_mtime)
        return list(dict.fromkeys([*(file.parent for file in weights), *self._imported]))

    def choose(self, folder: Path | None) -> None:
        self._chosen = folder
        self.state.select()

    def import_run(self, folder: Path) -> None:
        find_weights(folder)
        self._imported.append(folder)
        self.choose(folder)

    def weights(self) -> Path:
        if self.chosen is None:
            raise TomoloopError("There is no model yet. Train one, or open a run's folder.")
        return find_weights(self.chosen)

    def settings(self, options: dict[str, Any]) -> TaskSettings:
        names = (f"model_{number}" for number in itertools.count(1))
        title = options.get("title") or next(n for n in names if not (self.home / n).exists())
        return self.model.parse(
            {**options, "title": title, "output": self.home / title}, VIEWER_DEFAULTS
        )

    def builder(self, settings: Any) -> Callable[[], Job[Any]]:
        return lambda: import_module(f"tomoloop.tasks.{self.task}.train").trainer_for(settings)

    def train(self, settings: TaskSettings) -> None:
        def start(steering: Steering) -> Job[Finished]:
            from tomoloop.tasks.live import watch

            return (yield from watch((yield from self.builder(settings)()), steering))

        self.launch(settings, start)
        self._chosen = settings.folder

    def resume(self, title: str | None, changes: dict[str, Any]) -> None:
        weights = find_weights(self.home / title) if title else self.weights()
        self.train(
            self.model.parse(
                {"title": weights.stem, "output": weights.parent, "resume": True, **changes}
            )
        )
