"""Training a segmentation model on the project."""

from tomoloop.gui.forms import Form
from tomoloop.gui.pages.training import TrainingPage
from tomoloop.gui.plots import MetricPlot
from tomoloop.gui.runs import VIEWER_DEFAULTS
from tomoloop.gui.widgets import folded, row
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import TrainSettings

# The page itself decides these.
NOT_IN_FORM = {"minutes", "data", "project", "output", "weights", "resume"}


class TrainPage(TrainingPage):
    def __init__(self, workspace: Workspace) -> None:
        plots = [MetricPlot("loss"), MetricPlot("precision"), MetricPlot("recall", "epoch")]
        super().__init__(workspace, workspace.training, plots)
        self.budget = Form(TrainSettings, ["minutes"], VIEWER_DEFAULTS)
        names = [name for name in TrainSettings.model_fields if name not in NOT_IN_FORM]
        self.advanced = Form(
            TrainSettings, names, VIEWER_DEFAULTS | {"title": "auto", "epochs": "by minutes"}
        )
        self.parent_run = self.choice(
            "Refine an earlier model, or start from random weights.", lambda run: None
        )
        self.lay_out(
            row(self.budget, "Start from", self.parent_run, stretch=[0, 2]),
            folded("Advanced", self.advanced),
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
        self.train.setEnabled(self.train.isEnabled() and self.state.entry is not None)

    def start(self) -> None:
        options = self.budget.values() | self.advanced.values()
        self.workspace.training.start(options, self.parent_run.currentData())
