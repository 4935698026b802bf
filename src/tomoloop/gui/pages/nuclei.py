"""The dock for nuclei: painting, training, and results beside their reference."""

from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels
from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt

from tomoloop.errors import TomoloopError
from tomoloop.gui.dialogs import ask_files
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.standalone import LearnPage, Legend, UsePage
from tomoloop.gui.pictures import class_layer, picture_layer
from tomoloop.gui.widgets import Table, Text, row
from tomoloop.gui.workspace import Workspace
from tomoloop.io import pictures
from tomoloop.io.pairing import candidates
from tomoloop.io.tables import read_table
from tomoloop.io.volumes import name_of
from tomoloop.ops.instances import compare
from tomoloop.settings.images import NucleiPredictSettings, NucleiSettings, NucleusMasks

MOST_ROWS = 5000
BESIDE = "Masks from the Train page show beside the result."
ADVICE = (
    "Paint every nucleus in the image, since what is left counts as background. "
    "Press “Next nucleus” before each. Crop large images first."
)


class NucleiTabs(qt.QTabWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.learn = LearnPage(
            workspace, NucleiSettings, {"images": (), "instances": (), "types": ()}, "pq"
        )
        self.paint, self.use = PaintPage(workspace, self.learn), FindPage(workspace, self.learn)
        for page, title in (
            (self.paint, "Paint"),
            (self.learn, "Train"),
            (self.use, "Find nuclei"),
        ):
            self.addTab(page, title)
        self.setCurrentWidget(self.learn)


class PaintPage(Page):
    def __init__(self, workspace: Workspace, learn: LearnPage) -> None:
        super().__init__(workspace)
        self.learn, self.painter = learn, workspace.nuclei_painter
        self.kind = self.spin(
            "The type of the nucleus that is selected.", 1, 64, self.painter.set_type
        )
        self.next = self.button(
            "Next nucleus",
            "Take a new number for the brush.",
            lambda: self.painter.next_nucleus(self.kind.value()),
        )
        self.summary = Text()
        choose = self.button("Image…", "Paint it, or go on with it.", self._open, main=True)
        self.lay_out(Text(ADVICE), row(choose, self.next, "Type", self.kind), self.summary)

    def refresh(self) -> None:
        painter = self.painter
        self.next.setEnabled(painter.painting)
        self.kind.setEnabled(painter.painting)
        self.summary.say(
            f"Painted images: {len(painter.painted())}. Their masks are in {painter.folder}"
        )

    def _open(self) -> None:
        if files := ask_files(self, "An image", pictures.PICTURE_SUFFIXES):
            self.painter.open(files[0], self.kind.value())
            self.learn.inputs.set_values(self.painter.inputs)


class FindPage(UsePage):
    def __init__(self, workspace: Workspace, learn: LearnPage) -> None:
        super().__init__(workspace, learn)
        self.results: dict[Path, tuple[Path, ...]] = {}
        self.image = self.choice("The image to show.", self._show)
        self.summary, self.legend = Text(BESIDE), Legend()
        self.table = Table("Click a nucleus to go to it.", self.acting(self._go_to))
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        find = self.button("Images…", "Find the nuclei in these.", self._find, main=True)
        self.lay_out(
            self.models,
            row(find, self.image, stretch=[1]),
            self.summary,
            self.legend,
            self.table,
            grow=self.table,
        )

    def clear(self) -> None:
        super().clear()
        self.results = {}
        self.image.offer({}, None)
        self.summary.say(BESIDE)
        self.legend.clear()
        self.table.fill([], {}, None)

    def _find(self) -> None:
        self.predict_images("Finding nuclei", NucleiPredictSettings, self._take)

    def _take(self, files: list[Path], result: Any) -> None:
        written = {one.name: one.paths for one in result.written}
        self.results = {file: written[name_of(file)] for file in files if name_of(file) in written}
        self.image.offer({file.name: file for file in self.results}, None)
        if self.results:
            self._show(next(iter(self.results)))

    def _show(self, file: Path) -> None:
        picture, (numbered, typed, listed) = pictures.read_picture(file), self.results[file]
        found, types = pictures.read_nuclei(numbered, typed, picture.shape)
        layers = [
            picture_layer(picture),
            class_layer(types, "types"),
            _outlines(found, "instances"),
        ]
        table, columns = read_table(listed, ["nucleus", "type", "y", "x", "area"])
        text = f"{len(table)} nuclei."
        if reference := self._reference(file, picture.shape):
            beside = {"translate": (0, 1.03 * picture.shape[2])}
            layers.append(picture_layer(picture, name="reference image", **beside))
            layers += [
                class_layer(mask, "reference types", **beside)
                for mask in reference[1:]
                if mask is not None
            ]
            layers.append(_outlines(reference[0], "reference instances", **beside))
            matches = compare(reference[0], found)[0]
            text += (
                f" The reference, on the right, has {matches.true}. PQ "
                f"{matches.panoptic_quality:.2f}."
            )
        self.control.exhibit.show(*layers)
        self.summary.say(text)
        counts = table["type"].value_counts()
        self.legend.show_classes(
            [f"{name}: {counts.get(name, 0)}" for name in pictures.classes_in(typed)]
        )
        rows = [
            (int(n), kind, float(y), float(x), int(a))
            for n, kind, y, x, a in table[columns].values[:MOST_ROWS]
        ]
        self.table.fill(columns, {one[2:4]: one for one in rows}, None)

    def _reference(self, file: Path, shape: Any) -> Any:
        """Only masks that are named for the image count, never the one that there is."""
        given = {k: v for k, v in self.learn.inputs.values().items() if k != "images"}
        masks = NucleusMasks.parse(given)

        def named_for_it(items: list[Any]) -> Any:
            found = [f for f in pictures.find_pictures(items, pictures.MASK_SUFFIXES) if f != file]
            (fits,) = candidates([name_of(file)], list(map(name_of, found)))
            return found[fits[0]] if len(fits) == 1 else None

        try:
            instances = named_for_it(masks.instances)
            return instances and pictures.read_nuclei(instances, named_for_it(masks.types), shape)
        except TomoloopError:
            return None

    def _go_to(self, centre: tuple[float, float]) -> None:
        camera = self.workspace.viewer.scene.camera
        camera.center, camera.zoom = centre, max(camera.zoom, 5)


def _outlines(mask: np.ndarray, name: str, **options: Any) -> Any:
    layer = Labels(mask, name=name, opacity=1, **options)
    layer.contour = 1
    return layer
