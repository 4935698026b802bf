"""Asking which labels to import, what they show and what they are for."""

from pathlib import Path

from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt

from tomoloop.errors import TomoloopError
from tomoloop.gui.forms import Form
from tomoloop.gui.widgets import Text, ask_files, heading, row
from tomoloop.gui.workspace import Workspace
from tomoloop.io.volumes import SUFFIXES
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


class LabelsDialog(qt.QDialog):
    def __init__(self, workspace: Workspace, parent: qt.QWidget) -> None:
        super().__init__(parent, windowTitle="Import labels")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.workspace = workspace
        self.files: list[Path] = []
        self.layers = workspace.scene.other_layers()
        self.source = qt.QComboBox(placeholderText="no files chosen")
        self.source.addItems([f"layer: {layer.name}" for layer in self.layers])
        self.source.setCurrentIndex(len(self.layers) - 1)
        self.browse = qt.QPushButton("Choose files…", autoDefault=False)
        self.browse.clicked.connect(self._browse)
        self.form = Form(LabelSettings, list(HINTS), HINTS)
        self.uses = {use: qt.QRadioButton(text) for use, text in USES.items()}
        self.uses["annotation"].setChecked(True)
        self.problem = Text(style="color: #e5484d;")
        kinds = qt.QDialogButtonBox.StandardButton
        buttons = qt.QDialogButtonBox(kinds.Ok | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = qt.QVBoxLayout(self)
        layout.addLayout(row(self.source, self.browse, stretch=[0]))
        for widget in (
            heading("What they show"),
            self.form,
            heading("What they are for"),
            *self.uses.values(),
            self.problem,
            buttons,
        ):
            layout.addWidget(widget)

    def _browse(self) -> None:
        if files := ask_files(self, "Label volumes", SUFFIXES):
            self.files = files
            self.source.removeItem(len(self.layers))
            self.source.addItem(files[0].name if len(files) == 1 else f"{len(files)} files")
            self.source.setCurrentIndex(len(self.layers))

    def accept(self) -> None:
        state = self.workspace.state
        state.act(self._import)
        self.problem.say(state.error)
        if not state.error:
            super().accept()

    def _import(self) -> None:
        importer = self.workspace.importer
        index = self.source.currentIndex()
        options = self.form.values()
        use = next(use for use, button in self.uses.items() if button.isChecked())
        if index < 0 or not options.keys() & {"feature", "classes"}:
            raise TomoloopError("Choose the labels, and give a --feature or --classes.")
        if index < len(self.layers):
            importer.import_layer(self.layers[index], options, use)
        else:
            importer.import_labels(self.files, options, use)
