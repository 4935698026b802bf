import os
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("napari")
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication, QFileDialog, QPushButton

from tomoloop.tasks.sample import create_sample_project

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


class User:
    """Drives a real viewer with mouse and key events."""

    def __init__(self, viewer, qtbot, monkeypatch):
        self.viewer, self.qtbot, self.monkeypatch = viewer, qtbot, monkeypatch
        viewer.window.resize(1400, 860)
        self.dock, self.panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
        self.workspace, self.state = self.panel.workspace, self.panel.workspace.state
        self.canvas = viewer.window._qt_viewer.canvas.native
        self.settle()

    def settle(self):
        self.qtbot.wait(30)

    def wait(self, condition, errors=False):
        self.qtbot.waitUntil(
            lambda: bool(condition() or (self.state.error and not errors)), timeout=120_000
        )
        self.settle()
        assert errors or not self.state.error

    def finish(self, errors=False):
        self.settle()
        self.wait(lambda: not self.state.jobs.busy, errors)

    def page(self, name):
        page = self.panel.show_page(name)
        self.settle()
        return page

    def press(self, button, choosing=None):
        """Click a button, or the one with this text. `choosing` answers its file dialog."""
        self.settle()
        if isinstance(button, str):
            buttons = self.panel.findChildren(QPushButton)
            (button,) = (one for one in buttons if one.text() == button and one.isVisible())
        assert button.isEnabled()
        paths = [str(path) for path in np.atleast_1d(choosing)]
        self.monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (paths, ""))
        self.monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: paths[0])
        self.qtbot.mouseClick(button, LEFT, pos=QPoint(8, button.height() // 2))
        self.settle()

    def key(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.qtbot.keyClick(self.canvas, key, modifier)
        self.settle()

    def drag(self, *points, button=LEFT):
        """Through (y, x) voxels of the slice on show. One point is a click."""
        camera, scale = self.viewer.scene.camera, self.workspace.scene.layer("tomogram").scale[1:]
        middle = np.array([self.canvas.height(), self.canvas.width()]) / 2
        pixels = [
            QPointF(*((np.multiply(p, scale) - camera.center[1:]) * camera.zoom + middle)[::-1])
            for p in points
        ]
        kinds = QEvent.Type
        moves = [(kinds.MouseMove, pixel, NONE, button) for pixel in pixels[1:]]
        for kind, pixel, changed, held in (
            (kinds.MouseButtonPress, pixels[0], button, button),
            *moves,
            (kinds.MouseButtonRelease, pixels[-1], button, NONE),
        ):
            event = QMouseEvent(kind, pixel, pixel, changed, held, Qt.KeyboardModifier.NoModifier)
            QApplication.sendEvent(self.canvas, event)
            self.qtbot.wait(15)  # napari drops moves that come faster.
        self.settle()

    def add(self, *files, feature="membrane"):
        self.page("Data")
        self.press("Add files…", choosing=files)
        self.finish()
        if feature:
            name = self.page("Annotate").name
            self.qtbot.keyClicks(name, feature)
            self.qtbot.keyClick(name, Qt.Key.Key_Return)
            self.settle()

    def add_halves(self, even, odd):
        self.page("Denoise")
        self.press("Add halves…")
        dialog = QApplication.activeModalWidget()
        self.press(dialog.even.files, choosing=even)
        self.press(dialog.odd.files, choosing=odd)
        self.screenshot("halves_dialog")
        dialog.accept()

    def open_dock(self, name):
        """In place of the one that is open."""
        self.dock.destroyOnClose()
        self.dock, self.panel = self.viewer.window.add_plugin_dock_widget("tomoloop", name)
        self.settle()
        return getattr(self.panel, "page", self.panel)

    def screenshot(self, name):
        """Set TOMOLOOP_SCREENSHOTS to a folder to look at the run."""
        if folder := os.environ.get("TOMOLOOP_SCREENSHOTS"):
            self.qtbot.wait(300)
            area = self.panel.window().geometry()
            QApplication.primaryScreen().grabWindow(0).copy(area).save(
                str(Path(folder) / f"{name}.png")
            )

    @property
    def log(self):
        return self.panel.status.log.toPlainText()


@pytest.fixture(autouse=True, scope="session")
def _display():
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("No display: run the tests with `make test`, or under xvfb-run")


@pytest.fixture
def user(qtbot, monkeypatch):
    import napari

    viewer = napari.Viewer()
    user = User(viewer, qtbot, monkeypatch)
    yield user
    viewer.close()
    qtbot.waitUntil(lambda: user.workspace.closed)
    assert not user.state.jobs.busy


@pytest.fixture
def sample(tmp_path, heard):
    return heard.run(
        create_sample_project(tmp_path / "sample", labelled=True, shape=(48, 112, 112))
    )
