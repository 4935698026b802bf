"""Training a segmentation model on the project."""

from typing import Any

from tomoloop.gui.pages.training import TrainingPage
from tomoloop.gui.plots import MetricPlot
from tomoloop.gui.widgets import row
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import TrainSettings


class TrainPage(TrainingPage):
    def __init__(self, workspace: Workspace) -> None:
        plots = [MetricPlot("loss"), MetricPlot("precision"), MetricPlot("recall", "epoch")]
        elsewhere = {"data", "project", "weights"}
        super().__init__(workspace, workspace.training, TrainSettings, elsewhere, plots)
        self.parent_run = self.choice(
            "Refine an earlier model, or start from random weights.", lambda run: None
        )
        self.lay_out(
            row(self.budget, "Start from", self.parent_run, stretch=[0, 2]),
            self.workbench,
            self.controls,
            self.curves,
            grow=self.curves,
        )

    def refresh(self) -> None:
        results = self.workspace.results
        runs = {run: run for run in results.runs if run != results.training}
        self.parent_run.offer({"scratch": None, **runs}, self.parent_run.currentData())
        features = {name: name for name in self.state.document.feature_names}
        self.shown.offer({"all features": None, **features}, self.shown.currentData())
        self.shown.setVisible(len(features) > 1)
        super().refresh()

    def show_settings(self, values: dict[str, Any]) -> None:
        """Weights from elsewhere join the project, to be started from."""
        super().show_settings(values)
        results, parent = self.workspace.results, None
        if weights := values.get("weights"):
            own = {folder: folder.name for folder in self.control.folders()}
            if (parent := own.get(weights)) is None:
                results.import_model(weights)
                parent = results.run
        self.refresh()
        self.parent_run.setCurrentIndex(max(0, self.parent_run.findData(parent)))

    def settings(self) -> TrainSettings:
        return self.workspace.training.settings(self.options(), self.parent_run.currentData())
