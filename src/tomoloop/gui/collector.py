"""Keeping Python's garbage collector in the main thread while jobs run."""

import gc
from typing import ClassVar

from qtpy.QtCore import QObject, QTimer

COLLECT_MS = 1000
YOUNG_FOR_EACH_FULL = 300  # A full collection stalls the viewer for tenths of a second.


class Collector(QTimer):
    """The collector runs in whichever thread allocates. If it frees a Qt object in a job's
    thread, PySide6 can deadlock: that thread holds Qt's lock, and waits for Python's."""

    _wanted: ClassVar[set[int]] = set()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.setInterval(COLLECT_MS)
        self.timeout.connect(self._collect)

    def take_over(self) -> None:
        self._wanted.add(id(self))
        gc.disable()
        if not self.isActive():
            self.start()

    def hand_back(self) -> None:
        if id(self) in self._wanted:
            self._wanted.remove(id(self))
            if not self._wanted:
                gc.enable()

    def _collect(self) -> None:
        if id(self) in self._wanted:
            gc.collect(2 if gc.get_count()[2] >= YOUNG_FOR_EACH_FULL else 1)
        else:
            self.stop()
