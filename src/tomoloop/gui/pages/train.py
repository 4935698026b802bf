"""Starting, steering and watching a training run."""

import time

from qtpy import QtWidgets as qt

from tomoloop.gui.forms import Form
from tomoloop.gui.pages.base import Page
from tomoloop.gui.plots import BLUE, ORANGE, MetricPlot
from tomoloop.gui.training import VIEWER_DEFAULTS
from tomoloop.gui.widgets import Text, folded, row
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import TrainSettings

# The page itself decides these.
NOT_IN_FORM = {"minutes", "data", "project", "output", "weights", "resume"}


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}:{seconds:02d}"


class TrainPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        training = workspace.training
        self.budget = Form(TrainSettings, ["minutes"], VIEWER_DEFAULTS)
        names = [name for name in TrainSettings.model_fields if name not in NOT_IN_FORM]
        self.advanced = Form(
            TrainSettings, names, VIEWER_DEFAULTS | {"title": "auto", "epochs": "by minutes"}
        )
        self.parent_run = self.choice(
            "Refine an earlier model, or start from random weights.", lambda run: None
        )
        self.train = self.button(
            "Train", "Train on everything annotated in the project.", self._train, main=True
        )
        self.pause = self.button(
            "Pause", "Halt for a moment. The clock stops too.", training.toggle_pause
        )
        self.stop = self.button(
            "Stop", "Save the model and stop. It can be resumed later.", training.stop
        )
        self.resume = self.button(
            "Resume", "Go on with the stopped run, to the end of its budget.", training.resume
        )
        self.times = Text()
        self.shown = self.choice("Whose precision and recall to plot.", lambda feature: None)
        self.validation = Text(style=f"color: {ORANGE};")
        self.plots = [MetricPlot("loss"), MetricPlot("precision"), MetricPlot("recall", "epoch")]
        plots = qt.QWidget()
        stack = qt.QVBoxLayout(plots)
        stack.setContentsMargins(0, 0, 0, 0)
        stack.setSpacing(0)
        for plot, share in zip(self.plots, (5, 5, 6), strict=True):
            stack.addWidget(plot, share)
        self.lay_out(
            row(self.budget, "Start from", self.parent_run, stretch=[0, 2]),
            folded("Advanced", self.advanced),
            row(self.train, self.pause, self.stop, self.resume),
            self.times,
            row(
                Text("●\u00a0training", f"color: {BLUE};"), self.validation, self.shown, stretch=[1]
            ),
            plots,
            grow=plots,
        )
        self.validation.setWordWrap(False)
        self._plotted: object = None
        self.state.ticked.connect(self._show_times)

    def refresh(self) -> None:
        training, results = self.workspace.training, self.workspace.results
        runs = {run: run for run in results.runs if run != results.training}
        self.parent_run.offer({"scratch": None, **runs}, self.parent_run.currentData())
        features = {name: name for name in self.state.document.feature_names}
        self.shown.offer({"all features": None, **features}, self.shown.currentData())
        self.shown.setVisible(len(features) > 1)
        self.train.setEnabled(self.state.entry is not None and not training.running)
        self.resume.setEnabled(not (training.running or training.saved.completed))
        self.pause.setEnabled(training.running)
        self.pause.setText("Go on" if training.running and training.steering.paused else "Pause")
        self.stop.setEnabled(training.running)
        unvalidated = training.epochs and not training.epochs[-1].validation
        self.validation.say("too few boxes to validate" if unvalidated else "● validation")
        if self._plotted != (
            plotted := (len(training.epochs), id(training.epochs), self.shown.currentData())
        ):
            self._plotted = plotted
            for plot in self.plots:
                plot.show_epochs(training.epochs, self.shown.currentData())
        self._show_times()

    def _show_times(self) -> None:
        training = self.workspace.training
        parts, epochs = [], training.epochs
        if training.started:
            parts.append(f"Started {time.strftime('%H:%M', time.localtime(training.started))}")
        if latest := training.step or next(reversed(epochs), None):
            parts.append(f"{clock(latest.elapsed)} elapsed")
        if training.step and training.running:
            parts.append(f"{clock(training.step.remaining)} left")
        if epochs:
            parts.append(f"{epochs[-1].elapsed / len(epochs):.1f} s/epoch")
        self.times.say(" · ".join(parts) or "Not started")

    def _train(self) -> None:
        options = self.budget.values() | self.advanced.values()
        self.workspace.training.start(options, self.parent_run.currentData())
