"""The dock for classifying neuron morphologies."""

from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Points, Vectors
from qtpy import QtWidgets as qt

from tomoloop.events import Job
from tomoloop.gui.dialogs import ask_files
from tomoloop.gui.pages.standalone import ConfusionTable, LearnPage, UsePage
from tomoloop.gui.widgets import Table, Text
from tomoloop.gui.workspace import Workspace
from tomoloop.io.morphologies import MORPHOLOGY_SUFFIXES, Morphology, read_morphology
from tomoloop.settings.neurons import NeuronSettings

# From the file's (x, y, z) to napari's (z, y, x), with y pointing up the screen.
TO_VIEWER = np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]]).T


class NeuronTabs(qt.QTabWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.learn = LearnPage(
            workspace, NeuronSettings, {"table": [".csv"], "root": ()}, "accuracy"
        )
        self.use = MorphologyPage(workspace, self.learn)
        self.addTab(self.learn, "Train")
        self.addTab(self.use, "Classify")


class MorphologyPage(UsePage):
    def __init__(self, workspace: Workspace, learn: LearnPage) -> None:
        super().__init__(workspace, learn)
        self.caption, self.confusion, self.verdict = (
            Text(),
            ConfusionTable(),
            Text(style="font-weight: bold;"),
        )
        self.chances = Table("The probability of each class.", lambda _: None)
        open_one = self.button(
            "Morphology…", "Show it and, with a model, classify it.", self._open_one, main=True
        )
        self.lay_out(
            self.models,
            self.caption,
            self.confusion,
            open_one,
            self.verdict,
            self.chances,
            grow=self.chances,
        )

    def refresh(self) -> None:
        super().refresh()
        self.caption.say(self.confusion.show_run(self.control.chosen))

    def clear(self) -> None:
        super().clear()
        self.verdict.clear()
        self.chances.fill([], {}, None)

    def _open_one(self) -> None:
        if files := ask_files(self, "A morphology", MORPHOLOGY_SUFFIXES):
            weights = self.control.weights() if self.control.chosen else None
            self.start_task("Reading", lambda: _examine(files[0], weights), self._show)
            self.clear()

    def _show(self, result: Any) -> None:
        file, cell, places, attention, chances = result
        layers = [_cable(cell, file.stem)]
        if chances:
            # Attention spans decades, and its rank shows where it goes.
            features = {
                "attention": attention,
                "rank": attention.argsort().argsort() / len(attention),
            }
            size = np.ptp(places, axis=0).max() / 110
            layers.append(
                Points(
                    places @ TO_VIEWER,
                    name="attention",
                    features=features,
                    face_color="rank",
                    face_colormap="plasma",
                    border_width=0,
                    size=size,
                )
            )
        self.control.exhibit.show(*layers)
        ranked = sorted(chances.items(), key=lambda item: -item[1])
        self.verdict.say(
            f"{file.name}: {ranked[0][0]}. Yellow nodes count most." if ranked else file.name
        )
        self.chances.fill(
            ("Class", "Probability"), {name: (name, round(p, 3)) for name, p in ranked}, None
        )


def _examine(file: Path, weights: Path | None) -> Job[Any]:
    yield from ()
    cell = read_morphology(file)
    if weights is None:
        return file, cell, None, None, {}
    from tomoloop.tasks.neurons.graphs import read_tree
    from tomoloop.tasks.neurons.model import NeuronModel

    model = NeuronModel.load(weights)
    tree = read_tree(file, model.card.neurites)
    chances = dict(zip(model.card.classes, model.classify(tree).tolist(), strict=True))
    return file, cell, tree.places, model.attention(tree), chances


def _cable(cell: Morphology, name: str) -> Any:
    points = cell.points @ TO_VIEWER
    joined = np.delete(np.arange(len(points)), cell.offsets[1:].astype(int) - 1)
    segments = np.stack([points[joined], points[joined + 1] - points[joined]], 1)
    width = np.ptp(points, axis=0).max() / 500
    return Vectors(
        segments, name=name, edge_width=width, edge_color="lightgray", vector_style="line"
    )
