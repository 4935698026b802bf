"""The curves of several runs on top of each other, wherever they are going on."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyqtgraph as pg
from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt, QTimer

from tomoloop.errors import USER_ERRORS
from tomoloop.events import Epoch
from tomoloop.gui.dialogs import ask_folder, ask_new_file
from tomoloop.gui.plots import Plot, curve_of, pen
from tomoloop.gui.widgets import Text, literal, row, stack, swatch
from tomoloop.io.curves import metrics_of, write_curves
from tomoloop.io.project.edits import COLOURS
from tomoloop.io.runs import LOG, read_log

POLL_MS = 1500


class RunBrowser(qt.QDialog):
    def __init__(self, page: Any) -> None:
        super().__init__(page, windowTitle="Runs")
        self.logs: dict[Path, list[Epoch]] = {}
        self.list = qt.QListWidget(maximumWidth=240)
        self.list.itemChanged.connect(self._draw)
        self.quantity = page.choice("What to plot.", lambda _: self._draw())
        self.plot = Plot("", "epoch", zoomable=True)
        self.plot.setMinimumSize(520, 340)
        self.logarithmic = page.check("log", "A logarithmic axis.", self.plot.set_logarithmic)
        add = page.button(
            "Follow a folder…", "A run, or a folder of runs, on any disk.", self._follow
        )
        export = page.button("Export…", "The ticked runs' curves as CSV and PNG.", self._export)
        self.note = Text(
            "Solid is validation, and dotted is training. New epochs appear by themselves."
        )
        top = row("Metric", self.quantity, self.logarithmic, export, stretch=[1])
        self.setLayout(row(stack(self.list, add), stack(top, self.plot, self.note), stretch=[1]))
        self._timer = QTimer(self, interval=POLL_MS)
        self._timer.timeout.connect(self.poll)
        self._timer.start()

    def add(self, folders: Iterable[Path]) -> None:
        for folder in (folder for folder in folders if folder not in self.logs):
            item = qt.QListWidgetItem(swatch(COLOURS[len(self.logs) % len(COLOURS)]), folder.name)
            item.setToolTip(literal(str(folder)))
            item.setCheckState(Qt.CheckState.Checked)
            self.logs[folder] = []
            self.list.addItem(item)
        self._read()

    def poll(self) -> None:
        if self.isVisible():
            self._read()

    def _read(self) -> None:
        before = {folder: len(epochs) for folder, epochs in self.logs.items()}
        for folder in self.logs:
            try:
                self.logs[folder] = (
                    read_log(folder) if (folder / LOG).exists() else self.logs[folder]
                )
            except USER_ERRORS as error:
                self.note.say(str(error))
        if before != {folder: len(epochs) for folder, epochs in self.logs.items()}:
            self._draw()

    def _ticked(self) -> dict[int, Path]:
        items = enumerate(self.logs)
        return {n: f for n, f in items if self.list.item(n).checkState() == Qt.CheckState.Checked}

    def _draw(self) -> None:
        metrics = metrics_of({str(folder): epochs for folder, epochs in self.logs.items()})
        self.quantity.offer({name: name for name in metrics}, self.quantity.currentData())
        self.plot.getPlotItem().clear()
        for number, folder in self._ticked().items():
            for side in ("training", "validation"):
                points = curve_of(self.logs[folder], side, self.quantity.currentData())
                look = pen(COLOURS[number % len(COLOURS)], side == "training")
                self.plot.addItem(pg.PlotDataItem(points, pen=look, antialias=True))

    def _follow(self) -> None:
        if folder := ask_folder(self, "A run folder, or a folder of them"):
            self.add(sorted(log.parent for log in folder.glob(f"*/{LOG}")) or [folder])

    def _export(self) -> None:
        if path := ask_new_file(self, "The curves", ".csv"):
            folders = list(self._ticked().values())
            clash = len({folder.name for folder in folders}) < len(folders)
            written = write_curves(
                {str(f) if clash else f.name: self.logs[f] for f in folders}, path
            )
            self.note.say("Wrote {} and {}".format(*written))
