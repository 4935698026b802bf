"""The open project, what is selected in it, and what the user has been told."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from tomoloop.errors import USER_ERRORS, TomoloopError
from tomoloop.events import Event, Failed, Notice
from tomoloop.gui.dialogs import ask_to_retry
from tomoloop.gui.jobs import Jobs, Work
from tomoloop.gui.wording import in_viewer_words
from tomoloop.io.project.document import FeatureEntry, ProjectFile, TomogramEntry
from tomoloop.io.project.folder import Project, default_folder
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volumes import Source

# Slots for jobs. Each runs beside the others.
TRAINING, TASK, SUMMARY, SPECTRA = "training", "task", "summary", "spectra"

AUTOSAVE_MS = 300
UNSAVED = "Your latest strokes are not saved yet."


class State(QObject):
    changed = Signal()
    """Anything that a page shows. Many changes in a row give one signal."""
    edited = Signal()
    """The project's document or the selection, at once."""
    painted = Signal()
    noticed = Signal(object)
    failed = Signal()
    """Apart from `changed`, or a page that fails to refresh would do so for ever."""

    def __init__(self) -> None:
        super().__init__()
        self.project: Project | None = None
        self.tomogram_name: str | None = None
        self.feature_name: str | None = None
        self.flavour = MAIN
        self.error = ""
        self.jobs = Jobs(self._listen, self.attempt, self.report, self.touch)
        self.savers: list[Callable[[], object]] = []
        """Of work outside the project, for when the viewer closes."""
        self._saved_edits = 0
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.changed)
        self._autosave = QTimer(self, interval=AUTOSAVE_MS)
        self._autosave.timeout.connect(self._save_paint)
        self._autosave.start()

    @property
    def document(self) -> ProjectFile:
        return self.project.document if self.project else ProjectFile()

    @property
    def entry(self) -> TomogramEntry | None:
        entries = self.document.tomograms
        return next((e for e in entries if e.name == self.tomogram_name), next(iter(entries), None))

    @property
    def feature(self) -> FeatureEntry | None:
        features = self.document.features
        return next(
            (f for f in features if f.name == self.feature_name), next(iter(features), None)
        )

    def current(self) -> tuple[Project, TomogramEntry]:
        if not (self.project and self.entry):
            raise TomoloopError("Add a tomogram first.")
        return self.project, self.entry

    def open_near(self, tomogram: Source) -> Project:
        """The project that is open, or else the one that has this tomogram, or a new one."""
        if self.project is None:
            self.open(default_folder(tomogram))
        assert self.project
        return self.project

    def names(self, whole_project: bool) -> list[str]:
        """Of the tomogram on show, and then of the others."""
        others = [entry.name for entry in self.document.tomograms] * whole_project
        return list(dict.fromkeys([self.current()[1].name, *others]))

    def open(self, folder: Path) -> None:
        if (
            self.project
            and self.project.folder == (folder.parent if folder.is_file() else folder).resolve()
        ):
            return
        if self.jobs[TRAINING] or self.jobs[TASK]:
            raise TomoloopError("Stop what is running before you change projects.")
        self.jobs.stop_all()
        if self.project:
            self.project.save_paint()
        previous, self.project = self.project, Project.edit(folder)
        if previous:
            previous.close()
        self.say(f"Your work saves itself in {self.project.folder}")
        self.select(tomogram_name=None, feature_name=None, flavour=MAIN)

    def close(self) -> None:
        self.jobs.stop_all()
        for save in [*self.savers, *([self.project.close] if self.project else [])]:
            _insist_on(save)
        with suppress(RuntimeError):  # At exit, Qt's side may be gone already.
            self.blockSignals(True)
            for timer in self.findChildren(QTimer):
                timer.stop()

    def update(self, document: ProjectFile) -> None:
        assert self.project
        try:
            # Saved before its paint, a box would call the feature in it background.
            self.project.save_paint()
            self.project.update(document)
        finally:
            self.select()

    def edit_tomogram(self, **changes: Any) -> None:
        self.update(self.document.with_tomogram(self.current()[1].name, **changes))

    def select(self, **selection: str | None) -> None:
        for name, value in selection.items():
            setattr(self, name, value)
        self.touch()
        self.edited.emit()

    def step(self, by: int) -> None:
        entries = self.document.tomograms
        position = entries.index(self.current()[1]) + by
        self.select(tomogram_name=entries[position % len(entries)].name)

    def start_task(self, work: Work) -> None:
        if running := self.jobs[TASK]:
            raise TomoloopError(f"Wait for “{running.label}” to end, or cancel it.")
        self.jobs.start(TASK, work)

    def act(self, action: Callable[..., object], *arguments: Any) -> None:
        """Do what the user asked for. Their last error has now been seen."""
        self.error = ""
        self.attempt(action, *arguments)
        self.touch()

    def attempt(self, action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except USER_ERRORS as error:
            self.report(error)

    def say(self, text: str, warning: bool = False) -> None:
        self.noticed.emit(Notice(in_viewer_words(text), warning))

    def touch(self) -> None:
        self._soon.start()

    def report(self, error: BaseException) -> None:
        unexpected = (
            "" if isinstance(error, USER_ERRORS) else f"Unexpected {type(error).__name__}: "
        )
        self.error = unexpected + in_viewer_words(str(error))
        self.failed.emit()

    def _listen(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.say(event.text, event.warning)
        elif isinstance(event, Failed):
            self.say(event.message, warning=True)
            self.report(TomoloopError(event.message))

    def _save_paint(self) -> None:
        if self.project and (edits := self.project.revision[1]) != self._saved_edits:
            try:
                self.project.save_paint()
            except USER_ERRORS as error:
                self.report(TomoloopError(f"{UNSAVED} {error}"))
                return
            self._saved_edits = edits
            if self.error.startswith(UNSAVED):
                self.error = ""
            self.painted.emit()
            self.touch()


def _insist_on(save: Callable[[], object]) -> None:
    while True:
        try:
            save()
            return
        except USER_ERRORS as error:
            if not ask_to_retry(f"{UNSAVED} {error}"):
                return
