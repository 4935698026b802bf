"""The foot of every dock: errors, running jobs and the latest notices."""

from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QTextCharFormat, QTextCursor

from tomoloop.events import Notice
from tomoloop.gui.state import TASK, TRAINING
from tomoloop.gui.widgets import Text, Ticker, repainted_later, row
from tomoloop.gui.workspace import Workspace

ERROR_STYLE = "background: #b3261e; color: white; padding: 5px; border-radius: 3px;"
WARNING_COLOUR = "#d98200"


class JobBar(qt.QWidget):
    def __init__(self, workspace: Workspace, slot: str, verb: str) -> None:
        super().__init__()
        self.workspace, self.slot = workspace, slot
        self.label = Ticker()
        self.bar = qt.QProgressBar(textVisible=False)
        self.bar.setFixedSize(110, 12)
        self.cancel = qt.QPushButton(verb, toolTip=f"{verb} this job.")
        self.cancel.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.cancel.clicked.connect(self._cancel)
        self.setLayout(row(self.label, self.bar, self.cancel, stretch=[0]))
        self.layout().setContentsMargins(0, 0, 0, 0)
        workspace.state.changed.connect(self.refresh)
        workspace.state.jobs.progressed.connect(self.refresh)
        self.hide()

    def refresh(self) -> None:
        work = self.workspace.state.jobs[self.slot]
        self.setVisible(work is not None)
        if work is None:
            return
        self.label.say("Stopping" if work.cancelled.is_set() else work.label)
        if self.bar.value() != (percent := round(100 * (work.fraction or 0))):
            with repainted_later(self.bar):
                self.bar.setValue(percent)

    def _cancel(self) -> None:
        if work := self.workspace.state.jobs[self.slot]:
            work.cancel()
            self.refresh()


class Status(qt.QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.state = workspace.state
        self.error = Text(style=ERROR_STYLE)
        self.error.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.error.hide()
        self.jobs = {
            TRAINING: JobBar(workspace, TRAINING, "Stop"),
            TASK: JobBar(workspace, TASK, "Cancel"),
        }
        self.log = qt.QPlainTextEdit(readOnly=True, maximumBlockCount=200)
        self.log.setFixedHeight(6 * self.fontMetrics().lineSpacing() + 14)
        self.log.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        layout = qt.QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (self.error, *self.jobs.values(), self.log):
            layout.addWidget(widget)
        self.state.changed.connect(self._show_error)
        self.state.failed.connect(self._show_error)
        self.state.noticed.connect(self._append)

    def _show_error(self) -> None:
        self.error.say(self.state.error)
        self.error.setVisible(bool(self.state.error))

    def _append(self, notice: Notice) -> None:
        style, cursor = QTextCharFormat(), self.log.textCursor()
        if notice.warning:
            style.setForeground(QColor(WARNING_COLOUR))
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.insertText("\n" * (not self.log.document().isEmpty()) + notice.text, style)
        self.log.setTextCursor(cursor)
        self.log.ensureCursorVisible()
