"""Asking for labels, flavours and halves, from files or from a folder such as an OME-Zarr."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt

from tomoloop.errors import TomoloopError
from tomoloop.gui.dialogs import ask_files, ask_folder
from tomoloop.gui.forms import Form
from tomoloop.gui.widgets import Text, heading, row, stack
from tomoloop.gui.workspace import Workspace
from tomoloop.io.volumes import SUFFIXES, find_volumes
from tomoloop.settings import LabelSettings

USES = {
    "annotation": "Train on all of it: whatever is not labelled is background",
    "paint": "Train only where it is labelled, or inside boxes that I place",
    "reference": "Keep it as a reference, to score results against",
}
HINTS = {
    "feature": "for masks: membrane",
    "classes": "or by value: 1=membrane,2=ribosome",
    "ignore_label": "none",
}


class Sources(qt.QWidget):
    """Files, a folder, or one of `layers`."""

    def __init__(self, what: str, layers: Sequence[Any] = ()) -> None:
        super().__init__()
        self.what, self.layers = what, layers
        self.paths: list[Path] = []
        self.shown = qt.QComboBox(placeholderText=f"choose the {what}", minimumWidth=200)
        self.shown.addItems([f"layer: {layer.name}" for layer in layers])
        self.shown.setCurrentIndex(len(layers) - 1)
        self.files = qt.QPushButton("Files…", autoDefault=False)
        self.files.clicked.connect(self._ask_files)
        self.folder = qt.QPushButton("Folder…", autoDefault=False)
        self.folder.setToolTip("Every volume in a folder, or one OME-Zarr.")
        self.folder.clicked.connect(self._ask_folder)
        self.setLayout(row(self.shown, self.files, self.folder, stretch=[0]))
        self.layout().setContentsMargins(0, 0, 0, 0)

    def layer(self) -> Any:
        return dict(enumerate(self.layers)).get(self.shown.currentIndex())

    def volumes(self) -> list[Any]:
        if not self.paths:
            raise TomoloopError(f"Choose the {self.what}.")
        return find_volumes(self.paths)

    def _ask_files(self) -> None:
        self._take(ask_files(self, f"The {self.what}", SUFFIXES))

    def _ask_folder(self) -> None:
        if folder := ask_folder(self, f"The {self.what}"):
            self._take([folder])

    def _take(self, paths: list[Path]) -> None:
        if paths:
            self.paths = paths
            self.shown.removeItem(len(self.layers))
            self.shown.addItem(paths[0].name if len(paths) == 1 else f"{len(paths)} files")
            self.shown.setCurrentIndex(len(self.layers))


class ImportDialog(qt.QDialog):
    """It stays open, and says why, for as long as `bring_in` refuses."""

    def __init__(self, page: Any, title: str, *items: qt.QWidget | qt.QLayout) -> None:
        super().__init__(page, windowTitle=title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.workspace: Workspace = page.workspace
        self.problem = Text(style="color: #e5484d;")
        kinds = qt.QDialogButtonBox.StandardButton
        buttons = qt.QDialogButtonBox(kinds.Ok | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.setLayout(row(stack(*items, self.problem, buttons)))

    def bring_in(self) -> None:
        raise NotImplementedError

    def accept(self) -> None:
        state = self.workspace.state
        state.act(self.bring_in)
        problem, state.error = state.error, ""
        self.problem.say(problem)
        if not problem:
            super().accept()


class LabelsDialog(ImportDialog):
    def __init__(self, page: Any) -> None:
        source = Sources("labels", page.workspace.scene.other_layers())
        form = Form(LabelSettings, list(HINTS), HINTS)
        uses = {use: qt.QRadioButton(text) for use, text in USES.items()}
        items = source, heading("What they show"), form, heading("What they are for")
        super().__init__(page, "Import labels", *items, *uses.values())
        self.source, self.form, self.uses = source, form, uses
        uses["annotation"].setChecked(True)

    def bring_in(self) -> None:
        importer, options = self.workspace.importer, self.form.values()
        use = next(use for use, button in self.uses.items() if button.isChecked())
        if not options.keys() & {"feature", "classes"}:
            raise TomoloopError("Choose the labels, and give a --feature or --classes.")
        if (layer := self.source.layer()) is not None:
            importer.import_layer(layer, options, use)
        else:
            importer.import_labels(self.source.volumes(), options, use)


class FlavourDialog(ImportDialog):
    def __init__(self, page: Any) -> None:
        source, name = Sources("other versions"), qt.QLineEdit("denoised")
        super().__init__(page, "Import a flavour", source, row("Its name", name, stretch=[1]))
        self.source, self.name = source, name

    def bring_in(self) -> None:
        self.workspace.importer.add_flavour(self.name.text().strip(), self.source.volumes())


class HalvesDialog(ImportDialog):
    def __init__(self, page: Any) -> None:
        even, odd = Sources("even halves"), Sources("odd halves")
        super().__init__(page, "Add halves", heading("Even"), even, heading("Odd"), odd)
        self.even, self.odd = even, odd

    def bring_in(self) -> None:
        self.workspace.denoising.add_halves(self.even.volumes(), self.odd.volumes())
