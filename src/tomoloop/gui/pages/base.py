"""What all pages share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qtpy import QtWidgets as qt
from qtpy.compat import isalive
from qtpy.QtCore import Qt

from tomoloop.events import Job
from tomoloop.gui.dialogs import ask_folder
from tomoloop.gui.forms import Form
from tomoloop.gui.jobs import Work
from tomoloop.gui.widgets import Choice
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import Settings


class Page(qt.QScrollArea):
    """Subclasses build their widgets, and show the workspace's state in `refresh`."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(widgetResizable=True)
        self.workspace, self.state = workspace, workspace.state
        self.setFrameShape(self.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWidget(qt.QWidget())
        self.column = qt.QVBoxLayout(self.widget())
        self.column.setContentsMargins(4, 6, 4, 2)
        self.column.setSpacing(5)
        self.state.changed.connect(self._refresh_if_seen)

    def refresh(self) -> None:
        raise NotImplementedError

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.state.touch()

    def _refresh_if_seen(self) -> None:
        if self.isVisible():
            self.state.attempt(self.refresh)

    def lay_out(self, *items: qt.QWidget | qt.QLayout, grow: qt.QWidget | None = None) -> None:
        for item in items:
            if isinstance(item, qt.QLayout):
                self.column.addLayout(item)
            else:
                self.column.addWidget(item, int(item is grow))
        if grow is None:
            self.column.addStretch()

    def acting(self, action: Callable[[Any], object]) -> Callable[[Any], None]:
        """A slot whose errors appear in the dock."""
        return lambda value: self.state.act(action, value)

    def with_folder(self, title: str, action: Callable[[Path], object]) -> Callable[[], object]:
        """An action that first asks for a folder."""
        return lambda: (folder := ask_folder(self, title)) and action(folder)

    def start_task(
        self, label: str, start: Callable[[], Job[Any]], show: Callable[[Any], object]
    ) -> None:
        """A job outlives its dock. If that has been closed, its result is not shown."""
        self.state.start_task(Work(label, start, lambda result: isalive(self) and show(result)))

    def button(
        self, text: str, tip: str, action: Callable[[], object], main: bool = False
    ) -> qt.QPushButton:
        button = qt.QPushButton(text, toolTip=tip)
        # Keys must keep going to napari, where the shortcuts are.
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        button.setProperty("main", main)
        button.clicked.connect(lambda: self.state.act(action))
        return button

    def check(self, text: str, tip: str, action: Callable[[bool], object]) -> qt.QCheckBox:
        box = qt.QCheckBox(text, toolTip=tip)
        box.toggled.connect(self.acting(action))
        return box

    def spin(self, tip: str, low: int, high: int, action: Callable[[int], object]) -> qt.QSpinBox:
        box = qt.QSpinBox(toolTip=tip, minimum=low, maximum=high, keyboardTracking=False)
        box.valueChanged.connect(self.acting(action))
        return box

    def slider(self, tip: str, low: int, high: int, action: Callable[[int], object]) -> qt.QSlider:
        slider = qt.QSlider(Qt.Orientation.Horizontal, toolTip=tip, minimum=low, maximum=high)
        slider.valueChanged.connect(self.acting(action))
        return slider

    def choice(self, tip: str, action: Callable[[Any], object]) -> Choice:
        return Choice(tip, self.acting(action))

    def options_form(self, owner: Any, model: type[Settings], names: Sequence[str]) -> Form:
        """Its values are kept in `owner.options`, which outlives the page."""
        form = Form(model, names)
        form.set_values(owner.options)
        form.edited.connect(lambda: setattr(owner, "options", form.values()))
        return form

    def model_choice(self) -> Choice:
        return self.choice("The model whose results are shown.", self.workspace.results.choose)

    def offer_models(self, choice: Choice) -> None:
        results = self.workspace.results
        choice.offer({run: run for run in results.runs} or {"none yet": None}, results.run)
        choice.setEnabled(bool(results.runs))
