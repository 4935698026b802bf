"""What the pages that train have in common: the buttons, the clock and the curves."""

import time
from collections.abc import Sequence

from qtpy import QtWidgets as qt

from tomoloop.gui.pages.base import Page
from tomoloop.gui.plots import BLUE, ORANGE, MetricPlot
from tomoloop.gui.runs import RunControl, clock
from tomoloop.gui.state import TRAINING
from tomoloop.gui.widgets import Text, row, stack
from tomoloop.gui.workspace import Workspace


class TrainingPage(Page):
    """Subclasses lay out their settings, then `controls` and `curves`."""

    def __init__(
        self, workspace: Workspace, control: RunControl, plots: Sequence[MetricPlot]
    ) -> None:
        super().__init__(workspace)
        self.control, self.plots = control, plots
        self.train = self.button("Train", "Start a new run.", self.start, main=True)
        self.pause = self.button(
            "Pause", "Halt for a moment. The clock stops too.", control.toggle_pause
        )
        self.stop = self.button(
            "Stop", "Save the model and stop. It can be resumed later.", control.stop
        )
        self.resume = self.button(
            "Resume", "Go on with the stopped run, to the end of its budget.", control.resume
        )
        self.times = Text()
        self.shown = self.choice("Whose scores to plot.", lambda name: None)
        self.shown.hide()
        self.validation = Text(style=f"color: {ORANGE};")
        self.validation.setWordWrap(False)
        self.controls = stack(row(self.train, self.pause, self.stop, self.resume), self.times)
        legend = row(
            Text("●\u00a0training", f"color: {BLUE};"), self.validation, self.shown, stretch=[1]
        )
        self.curves: qt.QWidget = stack(legend, *plots, spacing=0)
        self._plotted: object = None
        self.state.ticked.connect(self._show_times)

    def start(self) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        control, busy = self.control, self.state.jobs[TRAINING] is not None
        self.train.setEnabled(not busy)
        self.resume.setEnabled(not (busy or control.saved.completed))
        self.pause.setEnabled(control.running)
        self.pause.setText("Go on" if control.running and control.steering.paused else "Pause")
        self.stop.setEnabled(control.running)
        unvalidated = control.epochs and not control.epochs[-1].validation
        self.validation.say("too little data to validate" if unvalidated else "● validation")
        plotted = len(control.epochs), id(control.epochs), self.shown.currentData()
        if self._plotted != plotted:
            self._plotted = plotted
            for plot in self.plots:
                plot.show_epochs(control.epochs, self.shown.currentData())
        self._show_times()

    def _show_times(self) -> None:
        control = self.control
        parts, epochs = [], control.epochs
        if control.started:
            parts.append(f"Started {time.strftime('%H:%M', time.localtime(control.started))}")
        if latest := control.step or next(reversed(epochs), None):
            parts.append(f"{clock(latest.elapsed)} elapsed")
        if control.step and control.running:
            parts.append(f"{clock(control.step.remaining)} left")
        if epochs:
            parts.append(f"{epochs[-1].elapsed / len(epochs):.1f} s/epoch")
        self.times.say(" · ".join(parts) or "Not started")
