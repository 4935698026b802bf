"""The Review page's tool for picks."""

from pathlib import Path

from qtpy import QtWidgets as qt

from tomoloop.gui.forms import Form
from tomoloop.gui.pages.base import Page
from tomoloop.gui.widgets import Text, row, show_value
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import ExportSettings, FindSettings


class PicksPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        picker = workspace.picker
        self.active = self.check(
            "Show picks",
            "Points that follow the threshold. Correct them with the layer's own tools.",
            lambda on: picker.change(active=on),
        )
        self.summary = Text()
        names = ["spacing", "size", "centroid", "filament", "length"]
        self.form = Form(
            FindSettings,
            names,
            labels={
                "spacing": "Spacing (Å)",
                "size": "Min. size (Å³)",
                "length": "Min. length (Å)",
                "centroid": "Centroids only",
                "filament": "Filaments",
            },
        )
        self.form.set_values(picker.options)
        self.form.edited.connect(
            lambda: self.state.act(lambda: picker.change(options=self.form.values()))
        )
        self.discard = self.button(
            "Discard my edits", "Pick this tomogram afresh.", picker.discard_edits
        )
        self.export_form = Form(
            ExportSettings,
            list(ExportSettings.model_fields),
            {"tomograms": "optional", "tilt_apix": "for relion4"},
        )
        for label in (
            *self.form.findChildren(qt.QLabel),
            *self.export_form.findChildren(qt.QLabel),
        ):
            label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Min. length (Å)") + 12)
        self.lay_out(
            row(self.active, self.summary, stretch=[1]),
            self.form,
            self.export_form,
            row(
                self.discard,
                self.button(
                    "Export picks…",
                    "Write a file for each segmented tomogram, with your edits.",
                    self.with_folder("A folder for the picks", self._export),
                ),
            ),
        )

    def refresh(self) -> None:
        picker = self.workspace.picker
        show_value(self.active, picker.active)
        self.summary.say(picker.summary + ", edited" * picker.edited)
        self.discard.setEnabled(picker.edited)

    def _export(self, folder: Path) -> None:
        self.workspace.picker.export(folder, self.export_form.values())
