"""The dock for classifying patches."""

from pathlib import Path
from typing import Any

from qtpy import QtWidgets as qt

from tomoloop.gui.pages.standalone import (
    ConfusionTable,
    LearnPage,
    Legend,
    UsePage,
)
from tomoloop.gui.pictures import class_layer, picture_layer
from tomoloop.gui.widgets import Table, Text
from tomoloop.gui.workspace import Workspace
from tomoloop.io import pictures
from tomoloop.io.tables import read_table
from tomoloop.io.volumes import name_of
from tomoloop.settings.images import PatchPredictSettings, PatchSettings


class PatchTabs(qt.QTabWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.learn = LearnPage(workspace, PatchSettings, {"data": ()}, "accuracy")
        self.use = ClassifyPage(workspace, self.learn)
        self.addTab(self.learn, "Train")
        self.addTab(self.use, "Classify")


class ClassifyPage(UsePage):
    def __init__(self, workspace: Workspace, learn: LearnPage) -> None:
        super().__init__(workspace, learn)
        self.caption, self.confusion, self.legend = Text(), ConfusionTable(), Legend()
        self.table = Table("Click an image to show it.", self.acting(self._show))
        classify = self.button(
            "Images…", "A patch gets a class, and a larger image a map.", self._classify, main=True
        )
        self.lay_out(
            self.models,
            self.caption,
            self.confusion,
            classify,
            self.legend,
            self.table,
            grow=self.table,
        )

    def refresh(self) -> None:
        super().refresh()
        self.caption.say(self.confusion.show_run(self.control.chosen))

    def clear(self) -> None:
        super().clear()
        self.legend.clear()
        self.table.fill([], {}, None)

    def _classify(self) -> None:
        self.predict_images("Classifying", PatchPredictSettings, self._take)

    def _take(self, files: list[Path], result: Any) -> None:
        maps = {
            one.name: path for one in result.written for path in one.paths if path.suffix == ".tif"
        }
        labels = {}
        for path in (path for path in result.paths if path.suffix == ".csv"):
            labels = dict(read_table(path, ["file", "label"])[0][["file", "label"]].values)
        rows = {
            (file, maps.get(name_of(file))): (file.name, labels.get(str(file), "a map"))
            for file in files
            if str(file) in labels or name_of(file) in maps
        }
        self.table.fill(("Image", "Class"), rows, None)
        if rows:
            self._show(next(iter(rows)))

    def _show(self, key: Any) -> None:
        file, mapped = key
        layers = [picture_layer(pictures.read_picture(file))]
        if mapped:
            layers.append(class_layer(pictures.read_picture(mapped).data[0], "classes"))
        self.legend.show_classes(pictures.classes_in(mapped) if mapped else [])
        self.control.exhibit.show(*layers)
