"""What the pages that train have in common: the buttons, the clock, the curves and the tools."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from qtpy import QtWidgets as qt

from tomoloop.gui.dialogs import confirm
from tomoloop.gui.forms import Form
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.run_browser import RunBrowser
from tomoloop.gui.pages.tools import Tools
from tomoloop.gui.plots import BLUE, ORANGE, MetricPlot
from tomoloop.gui.runs import VIEWER_DEFAULTS, RunControl, clock
from tomoloop.gui.state import TRAINING
from tomoloop.gui.widgets import Pictures, Text, Ticker, folded, repainted_later, row, stack
from tomoloop.gui.workspace import Workspace
from tomoloop.io.runs import RunFolder
from tomoloop.settings.loop import WatchSettings
from tomoloop.settings.training import TaskSettings, ToolSettings

NEVER_IN_FORM = {"minutes", "output", "resume", *ToolSettings.model_fields}


class TrainingPage(Page):
    """Subclasses lay out `budget`, `workbench`, `controls` and `curves`."""

    def __init__(
        self,
        workspace: Workspace,
        control: RunControl,
        model: type[TaskSettings],
        elsewhere: Collection[str],
        plots: Sequence[MetricPlot],
    ) -> None:
        """`elsewhere` are the settings that the subclass takes care of."""
        super().__init__(workspace)
        self.control, self.plots = control, plots
        self.budget = Form(model, ["minutes"], VIEWER_DEFAULTS)
        names = [name for name in model.model_fields if name not in {*NEVER_IN_FORM, *elsewhere}]
        hints = VIEWER_DEFAULTS | {"title": "auto", "epochs": "by minutes"}
        self.advanced = Form(model, names, hints)
        self.forms = [self.budget, self.advanced]
        self.tools = Tools(self, model)
        self.workbench = folded("Advanced", stack(self.tools, self.advanced))

        self.train = self.button("Train", "Start a new run.", self._train, main=True)
        self.pause = self.button(
            "Pause", "Halt for a moment, with the clock.", control.toggle_pause
        )
        self.stop = self.button(
            "Stop", "Finish the step and save. It can be resumed.", control.stop
        )
        self.abort = self.button(
            "Abort", "End at once. The last epoch is what remains.", control.abort
        )
        self.resume = self.button("Resume", "Go on to the end of the run's budget.", self._resume)
        self.times = Ticker()
        buttons = row(self.train, self.pause, self.stop, self.abort, self.resume)
        self.controls = stack(buttons, self.times)

        self.shown = self.choice("Whose scores to plot.", lambda name: None)
        self.shown.hide()
        self.validation = Text(style=f"color: {ORANGE};")
        self.validation.setWordWrap(False)
        self.logarithmic = self.check(
            "log loss", "A logarithmic loss axis.", plots[0].set_logarithmic
        )
        runs = self.button("Runs…", "Compare, follow and export runs.", self._browse)
        legend = row(
            Text("●\u00a0training", f"color: {BLUE};"), self.validation, self.shown, stretch=[1]
        )
        self.glimpse = Pictures(("patch", "target", "prediction"))
        beside = stack(runs, self.logarithmic, self.glimpse)
        beside.layout().addStretch()
        self.curves: qt.QWidget = stack(
            legend, row(stack(*plots, spacing=0), beside, stretch=[0]), spacing=2
        )
        self.browser: RunBrowser | None = None
        self._plotted: object = None

    def options(self) -> dict[str, Any]:
        return {name: value for form in self.forms for name, value in form.values().items()}

    def settings(self) -> TaskSettings:
        raise NotImplementedError

    def show_settings(self, values: dict[str, Any]) -> None:
        for form in self.forms:
            form.set_values(values)

    def refresh(self) -> None:
        control, busy = self.control, self.state.jobs[TRAINING] is not None
        self.train.setEnabled(not busy and control.ready)
        self.resume.setEnabled(not (busy or control.saved.completed))
        self.pause.setText("Go on" if control.running and control.steering.paused else "Pause")
        for button in (self.pause, self.stop, self.abort):
            button.setEnabled(control.running)
        unvalidated = control.epochs and not control.epochs[-1].validation
        self.validation.say("no validation" if unvalidated else "● validation")
        plotted = len(control.epochs), id(control.epochs), self.shown.currentData()
        if self._plotted != plotted:
            self._plotted = plotted
            with repainted_later(self.curves):
                for plot in self.plots:
                    plot.show_epochs(control.epochs, self.shown.currentData())
        glimpse = control.glimpse
        self.glimpse.show_pictures(
            glimpse.panels if glimpse else (), glimpse.source if glimpse else ""
        )
        self._show_times()

    def _train(self) -> None:
        settings = self.settings()
        question = (
            f"There is already a run called {settings.title}, which a new one never replaces. "
            "Resume it?"
        )
        if not RunFolder(settings.folder, settings.title).state.exists():
            self.control.train(settings)
        elif confirm(self, "Resume", question):
            self._resume(settings.title)

    def _resume(self, title: str | None = None) -> None:
        watching = {k: v for k, v in self.options().items() if k in WatchSettings.model_fields}
        self.control.resume(title, watching)

    def _browse(self) -> None:
        self.browser = self.browser or RunBrowser(self)
        self.browser.add(self.control.folders())
        self.browser.show()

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
