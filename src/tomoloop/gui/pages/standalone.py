"""What the docks for nuclei, patches and neurons share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from qtpy import QtWidgets as qt

from tomoloop.events import Job
from tomoloop.gui.dialogs import ask_files, ask_folder
from tomoloop.gui.forms import Form
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.training import TrainingPage
from tomoloop.gui.plots import MetricPlot
from tomoloop.gui.standalone import Standalone
from tomoloop.gui.widgets import Table, row, shortened, swatch
from tomoloop.gui.workspace import Workspace
from tomoloop.io.confusion import SUFFIX, Confusion
from tomoloop.io.pictures import PICTURE_SUFFIXES
from tomoloop.io.project.edits import COLOURS
from tomoloop.settings import Settings
from tomoloop.settings.training import TaskSettings


class LearnPage(TrainingPage):
    """`inputs` are settings, each with the endings of its file, or none if it is a folder."""

    control: Standalone

    def __init__(
        self,
        workspace: Workspace,
        model: type[TaskSettings],
        inputs: Mapping[str, Sequence[str]],
        metric: str,
    ) -> None:
        plots = [MetricPlot("loss"), MetricPlot(metric, "epoch")]
        super().__init__(workspace, workspace.standalone(model), model, inputs, plots)
        self.inputs = Form(model, list(inputs), dict.fromkeys(inputs, ""))
        for name, suffixes in inputs.items():
            self.inputs.add_beside(
                name, self.button("…", "Browse.", partial(self._browse_for, name, suffixes))
            )
        self.forms.append(self.inputs)
        self.lay_out(
            self.inputs, self.budget, self.workbench, self.controls, self.curves, grow=self.curves
        )

    def refresh(self) -> None:
        self.state.attempt(self.control.show_saved, self.control.chosen)
        super().refresh()

    def settings(self) -> TaskSettings:
        return self.control.settings(self.options())

    def _browse_for(self, name: str, suffixes: Sequence[str]) -> None:
        chosen = (
            next(iter(ask_files(self, name, suffixes)), None)
            if suffixes
            else ask_folder(self, name)
        )
        if chosen:
            self.inputs.set_value(name, chosen)


class UsePage(Page):
    """Subclasses lay out `models` and their results."""

    def __init__(self, workspace: Workspace, learn: LearnPage) -> None:
        super().__init__(workspace)
        self.learn, self.control = learn, learn.control
        self.model = self.choice("The model to use.", self._choose)
        self.models = row(
            "Model",
            self.model,
            self.button(
                "Open…",
                "A run's folder from elsewhere.",
                self.with_folder("A run's folder", self._open),
            ),
            stretch=[1],
        )

    def refresh(self) -> None:
        folders = self.control.folders()
        names = [folder.name for folder in folders]
        options = {str(f) if names.count(f.name) > 1 else f.name: f for f in folders}
        self.model.offer(options or {"none yet": None}, self.control.chosen)

    def clear(self) -> None:
        """Take the results away, or they would pass for those of the next job or model."""
        self.control.exhibit.remove_results()

    def predict_images(
        self, label: str, model: type[Settings], show: Callable[[list[Path], Any], object]
    ) -> None:
        """Ask for images, and write their results beside the chosen model."""
        weights = self.control.weights()
        if not (files := ask_files(self, "Images", PICTURE_SUFFIXES)):
            return
        output = weights.parent / "predicted"
        settings = model.parse(
            {"model": weights, "data": files, "output": output, "overwrite": True}
        )

        def start() -> Job[Any]:
            module = import_module(f"tomoloop.tasks.{self.control.task}.predict")
            return (yield from module.predict(settings))

        def done(result: Any) -> None:
            if result.written:
                self.state.say(f"The results are in {output}")
            show(files, result)

        self.start_task(label, start, done)
        self.clear()

    def _choose(self, folder: Path | None) -> None:
        if folder != self.control.chosen:
            self.clear()
        self.control.choose(folder)

    def _open(self, folder: Path) -> None:
        self.control.import_run(folder)
        self.clear()


class ConfusionTable(Table):
    """Of the chosen run's validation. It follows training."""

    def __init__(self) -> None:
        super().__init__(
            "Validation: a row for each true class, a column for each predicted one.",
            lambda _: None,
        )
        self.setSizePolicy(qt.QSizePolicy.Policy.Expanding, qt.QSizePolicy.Policy.Fixed)

    def show_run(self, folder: Path | None) -> str:
        """Returns a caption."""
        files = sorted(folder.glob(f"[!.]*{SUFFIX}")) if folder else []
        if not files:
            self.fill(["true"], {}, None)
            return "No validation yet."
        confusion = Confusion.read(files[0])
        short = shortened(confusion.classes, 36)
        self.fill(
            ["true", *short], {n: list(r.values()) for n, r in enumerate(confusion.rows())}, None
        )
        return f"Validation: accuracy {confusion.accuracy:.2f}, macro F1 {confusion.macro_f1:.2f}"


class Legend(qt.QListWidget):
    def __init__(self) -> None:
        super().__init__(flow=qt.QListWidget.Flow.LeftToRight)
        self.setWrapping(True)
        self.setResizeMode(self.ResizeMode.Adjust)
        self.setSelectionMode(self.SelectionMode.NoSelection)
        self.setStyleSheet("QListWidget::item { padding: 0px 4px; }")
        self.setFixedHeight(3 * self.fontMetrics().lineSpacing() + 8)

    def show_classes(self, names: Sequence[str]) -> None:
        self.clear()
        for number, name in enumerate(names):
            self.addItem(qt.QListWidgetItem(swatch(COLOURS[number % len(COLOURS)]), name))
