"""The docks that napari offers: one with every step, and one for each."""

import gc
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from qtpy import QtWidgets as qt
from qtpy.QtCore import QEvent, QSize, Qt, QTimer

from tomoloop.gui.status import Status
from tomoloop.gui.widgets import Text, row, stack
from tomoloop.gui.workspace import Workspace

# By name, since importing and building every page takes over a second.
PAGES = {
    "Data": "data:DataPage",
    "Denoise": "denoise:DenoisePage",
    "Annotate": "annotate:AnnotatePage",
    "Train": "train:TrainPage",
    "Predict": "predict:PredictPage",
    "Review": "review:ReviewPage",
}
OTHER_TASKS = {
    "Nuclei": "nuclei:NucleiTabs",
    "Patches": "patches:PatchTabs",
    "Neurons": "neurons:NeuronTabs",
}
STYLE = """
QPushButton[main="true"]:enabled { background: #1f6fc5; color: white; font-weight: bold; }
QPushButton[main="true"]:hover { background: #2d82dd; }
QPushButton:checked { background: #1f6fc5; color: white; }
QCollapsible > QPushButton, QCollapsible > QPushButton:checked { background: transparent; }
"""


class Dock(qt.QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.workspace = Workspace.of(viewer)
        self.status = Status(self.workspace)
        self.setStyleSheet(STYLE)
        self.setMinimumWidth(390)
        self.setSizePolicy(qt.QSizePolicy.Policy.Preferred, qt.QSizePolicy.Policy.Expanding)
        self.column = qt.QVBoxLayout(self)
        self.column.setContentsMargins(4, 4, 4, 4)
        self.column.setSpacing(4)
        self.column.addWidget(self.status)

    def sizeHint(self) -> QSize:
        return QSize(410, 760)

    def changeEvent(self, event: Any) -> None:
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            # napari only orphans a closed dock, whose megabytes would wait for a full collection.
            QTimer.singleShot(0, gc.collect)
        super().changeEvent(event)

    def build(self, name: str) -> Any:
        return resolve_name(f"tomoloop.gui.pages.{(PAGES | OTHER_TASKS)[name]}")(self.workspace)


class Panel(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.pages: dict[str, Any] = {}
        """Those that have been shown."""
        self.tabs = qt.QTabWidget()
        self.tabs.currentChanged.connect(self._fill_tab)
        for name in PAGES:
            self.tabs.addTab(stack(), name)
        self.hint = Text(style="font-weight: bold;")
        self.hint.setMinimumHeight(2 * self.fontMetrics().lineSpacing() + 4)
        self.go = qt.QPushButton(toolTip="Go to the page for the next step.")
        self.go.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.go.clicked.connect(self._go)
        self.column.insertLayout(0, row(self.hint, self.go, stretch=[0]))
        self.column.insertWidget(1, self.tabs, 1)
        self.workspace.state.changed.connect(self._show_next_step)

    def open(self, paths: Sequence[Path]) -> None:
        """Open a project or tomograms, on the page that is needed next."""
        self.workspace.state.act(self.workspace.importer.open, paths)
        self._go()

    def show_page(self, name: str) -> Any:
        self.tabs.setCurrentIndex(list(PAGES).index(name))
        return self.pages[name]

    def _fill_tab(self, index: int) -> None:
        if (name := list(PAGES)[index]) not in self.pages:
            self.pages[name] = self.build(name)
            self.tabs.widget(index).layout().addWidget(self.pages[name])

    def _go(self) -> None:
        self.show_page(self.workspace.next_step()[0])

    def _show_next_step(self) -> None:
        self.workspace.state.attempt(lambda: self._point_to(*self.workspace.next_step()))

    def _point_to(self, page: str, text: str) -> None:
        self.hint.say(text)
        self.go.setText(f"{page} ›")
        self.go.setVisible(self.tabs.tabText(self.tabs.currentIndex()) != page)


class StepDock(Dock):
    step: ClassVar[str]

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.page = self.build(self.step)
        self.column.insertWidget(0, self.page, 1)


class DataDock(StepDock):
    step = "Data"


class DenoiseDock(StepDock):
    step = "Denoise"


class AnnotateDock(StepDock):
    step = "Annotate"


class TrainDock(StepDock):
    step = "Train"


class PredictDock(StepDock):
    step = "Predict"


class ReviewDock(StepDock):
    step = "Review"


class NucleiDock(StepDock):
    step = "Nuclei"


class PatchesDock(StepDock):
    step = "Patches"


class NeuronsDock(StepDock):
    step = "Neurons"
