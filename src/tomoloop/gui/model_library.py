"""The model library, as the viewer sees it."""

from tomoloop.events import Job
from tomoloop.gui.jobs import Work
from tomoloop.gui.results import Results
from tomoloop.gui.state import State
from tomoloop.io import library
from tomoloop.io.project import imports


class ModelLibrary:
    def __init__(self, state: State, results: Results) -> None:
        self.state, self.results = state, results
        self.entries: dict[str, library.Entry] = {}

    def update(self, online: bool = True) -> None:
        self.state.start_task(Work("Listing models", lambda: library.entries(online), self._show))

    def use(self, name: str) -> None:
        """Download a model if need be, and copy it into the project."""
        project, _ = self.state.current()

        def start() -> Job[tuple[str, list[str]]]:
            return imports.add_model(project, name, *(yield from library.load_named(name)))

        def done(added: tuple[str, list[str]]) -> None:
            self.results.adopt(*added)
            self.update(online=False)

        self.state.start_task(Work(f"Fetching {name}", start, done))

    def keep(self, name: str) -> None:
        job = library.add(self.results.model_folder(), name)
        self.state.start_task(Work("Saving", lambda: job, lambda _: self.update(online=False)))

    def _show(self, entries: dict[str, library.Entry]) -> None:
        self.entries = entries
