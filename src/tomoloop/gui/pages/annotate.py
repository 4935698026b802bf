"""Features, brushes, boxes and suggestions."""

from functools import partial

from qtpy import QtWidgets as qt
from qtpy.QtGui import QColor

from tomoloop.errors import TomoloopError
from tomoloop.geometry import format_shape
from tomoloop.gui.dialogs import ask_name
from tomoloop.gui.pages.base import Page
from tomoloop.gui.widgets import Table, heading, row, show_value, swatch
from tomoloop.gui.workspace import Workspace
from tomoloop.io.project import edits
from tomoloop.io.project.document import BoxKind

BRUSHES = {
    "paint": ("Feature (Q)", "Paint the chosen feature. napari's fill and polygon work too."),
    "background": ("Background", "Paint what is none of the features."),
    "ignore": ("Ignore", "Paint what you are unsure of. It is left out, even inside a box."),
    "erase": ("Erase", "Remove paint. Ctrl+Z undoes a stroke."),
}
MOUSE = "\nClick to place one. Drag its outline to move it, or right-click that to delete it."
BOXES: dict[BoxKind, tuple[str, str]] = {
    "slice": ("Slice (W)", "“I have painted all of the feature on this slice of this box.”"),
    "volume": ("Volume", "“I have painted all of the feature in this box, at every depth.”"),
    "background": (
        "Background (D)",
        "“None of the feature is here.” One click on a false positive.",
    ),
}


class AnnotatePage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        state, annotator, boxes = self.state, workspace.annotator, workspace.boxes
        self.feature = self.choice(
            "The feature to paint and to vouch for.", lambda n: state.select(feature_name=n)
        )
        self.name = qt.QLineEdit(placeholderText="new feature, such as membrane")
        self.name.returnPressed.connect(lambda: state.act(self._add_feature))
        self.tools = {
            name: self.button(text, tip, partial(annotator.use_brush, name))
            for name, (text, tip) in BRUSHES.items()
        } | {
            f"{kind} box": self.button(text, tip + MOUSE, partial(annotator.use_boxes, kind))
            for kind, (text, tip) in BOXES.items()
        }
        for button in self.tools.values():
            button.setCheckable(True)
        self.edge = self.spin(
            "The width of new boxes, in voxels.", 16, 512, partial(setattr, boxes, "edge")
        )
        self.edge.setSingleStep(16)
        self.all_features = self.check(
            "For all features",
            "New boxes vouch for every feature, and not only for the chosen one.",
            partial(setattr, boxes, "for_all_features"),
        )
        self.supervised = self.check(
            "Tint what is supervised", "The voxels that teach the chosen feature.", self._tint
        )
        self.table = Table("Click a box to go to it.", self.acting(boxes.go_to))
        self.delete = self.button(
            "Delete", "Delete the selected box (Delete). Its paint stays.", boxes.delete
        )
        self.undo = self.button(
            "Undo", "Undo the last change to the boxes (Ctrl+Z on their layer).", boxes.undo
        )
        self.accept = self.button(
            "Accept the prediction here (A)",
            "Copy the overlay into the labels, to correct it: "
            "in the suggested or selected box,\nor else in a new one mid-view.",
            annotator.accept,
        )
        self.next = self.button(
            "Suggest (N)",
            "Go to the next place where a label would help most.",
            annotator.next_suggestion,
        )
        self.for_suggestion = [
            self.button(
                "Paint it", "Place the suggested box, and take the brush.", annotator.place
            ),
            self.button(
                "None here (G)",
                "It holds none of the feature. Go on to the next.",
                annotator.mark_background,
            ),
        ]
        self.for_feature = [
            self.button("Colour…", "Change the feature's colour.", self._recolour),
            self.button(
                "Rename…", "Rename the feature, as long as no model has learned it.", self._rename
            ),
        ]
        self.lay_out(
            row(
                self.name,
                self.button("Add", "Add a feature with this name.", self._add_feature),
                stretch=[0],
            ),
            row(self.feature, *self.for_feature, stretch=[0]),
            heading("Brushes"),
            row(*(self.tools[name] for name in BRUSHES)),
            heading("Boxes: inside one, unpainted means background"),
            row(*(self.tools[f"{kind} box"] for kind in BOXES)),
            row("Size", self.edge, self.all_features, stretch=[1]),
            self.table,
            row(self.supervised, self.delete, self.undo, stretch=[0]),
            heading("With a model"),
            self.accept,
            row(self.next, *self.for_suggestion),
            grow=self.table,
        )

    def refresh(self) -> None:
        workspace, feature, features = (
            self.workspace,
            self.state.feature,
            self.state.document.features,
        )
        boxes, annotator = workspace.boxes, workspace.annotator
        self.widget().setEnabled(workspace.scene.volume is not None)
        self.feature.offer({f.name: f.name for f in features}, feature and feature.name)
        for index, one in enumerate(features):
            self.feature.setItemIcon(index, swatch(one.colour))
        for widget in (*self.tools.values(), *self.for_feature):
            widget.setEnabled(feature is not None)
        for name, button in self.tools.items():
            show_value(button, name == annotator.tool)
        show_value(self.edge, boxes.edge)
        show_value(self.all_features, boxes.for_all_features)
        show_value(self.supervised, workspace.scene.show_supervised)
        rows = {
            box: (
                ", ".join(box.features),
                box.kind,
                box.start[0] + box.size[0] // 2,
                format_shape(box.size),
            )
            for box in boxes.boxes
        }
        self.table.fill(("Vouches for", "Kind", "z", "Size"), rows, boxes.selected)
        self.delete.setEnabled(boxes.selected in rows)
        self.undo.setEnabled(boxes.can_undo)
        self.accept.setEnabled(bool(workspace.results.overlays))
        self.next.setEnabled(workspace.results.run is not None)
        self.next.setText("Next (N)" if annotator.suggestions else "Suggest (N)")
        for button in self.for_suggestion:
            button.setEnabled(boxes.proposed is not None)

    def _add_feature(self) -> None:
        self.state.current()
        name = self.name.text().strip()
        if not name:
            raise TomoloopError("Type the feature's name first.")
        self.state.feature_name = name
        self.state.update(edits.with_features(self.state.document, [name]))
        self.name.clear()
        self.name.clearFocus()
        self.workspace.annotator.use_boxes("slice")

    def _rename(self) -> None:
        if old := self.state.feature:
            if self.workspace.results.knows(old.name):
                raise TomoloopError(
                    f"A model knows this feature as {old.name}, so it keeps that name."
                )
            if name := ask_name(self, "Rename", old.name):
                document = edits.with_feature_renamed(self.state.document, old.name, name)
                self.state.feature_name = name
                self.state.update(document)

    def _recolour(self) -> None:
        old, document = self.state.feature, self.state.document
        if old and (colour := qt.QColorDialog.getColor(QColor(old.colour), self)).isValid():
            features = (f.but(colour=colour.name()) if f == old else f for f in document.features)
            self.state.update(document.but(features=tuple(features)))

    def _tint(self, on: bool) -> None:
        self.workspace.scene.show_supervised = on
        self.state.select()
