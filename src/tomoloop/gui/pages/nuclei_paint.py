"""Painting nuclei. The masks save themselves, as folders to train on."""

from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QTimer

from tomoloop.errors import TomoloopError
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.standalone import LearnPage, class_layer, picture_layer
from tomoloop.gui.widgets import Text, ask_files, row
from tomoloop.gui.workspace import Workspace
from tomoloop.io import pictures
from tomoloop.io.atomic import write_text
from tomoloop.io.paths import listed
from tomoloop.ops.instances import majority

SAVE_MS = 400
ADVICE = (
    "Paint every nucleus in the image, since what is left counts as background. "
    "Press “Next nucleus” before each. Crop large images first."
)


class PaintPage(Page):
    def __init__(self, workspace: Workspace, learn: LearnPage) -> None:
        super().__init__(workspace)
        self.learn, self.folder = learn, learn.control.home / "painted"
        self.file: Path | None = None
        self.instances: Any = None
        self.types: Any = None
        self._type_of: dict[int, int] = {}
        self.kind = self.spin("The type of the nucleus that is selected.", 1, 64, self._set_type)
        self.next = self.button("Next nucleus", "Take a new number for the brush.", self._next)
        self.summary = Text()
        self.lay_out(
            Text(ADVICE),
            row(
                self.button("Image…", "Paint it, or go on with it.", self._open, main=True),
                self.next,
                "Type",
                self.kind,
            ),
            self.summary,
        )
        self._saved: Any = None
        self._timer = QTimer(self.state, interval=SAVE_MS)
        self._timer.timeout.connect(self._autosave)
        self._timer.start()
        workspace.closing.append(self.save)

    def refresh(self) -> None:
        self.next.setEnabled(self.instances is not None)
        self.kind.setEnabled(self.instances is not None)
        self.summary.say(
            f"Painted images: {len(self._painted())}. Their masks are in {self.folder}"
        )

    def save(self) -> None:
        """Undo sends no event of its own, so changes are found by comparing."""
        if self.file is None:
            return
        mask = self.instances.data
        if self._saved and self._saved[1] == self._type_of and np.array_equal(self._saved[0], mask):
            return
        by_number = np.array(
            [0, *(self._type_of.get(n, 1) for n in range(1, mask.max() + 1))], np.uint8
        )
        self.types.data = by_number[mask]
        for kind, layer in (("instances", self.instances), ("types", self.types)):
            pictures.write_mask(self._mask_path(kind), layer.data)
        images = [f for f in self._painted() if f != self.file] + [self.file] * bool(mask.any())
        write_text(self.folder / "images.txt", "".join(f"{image}\n" for image in images))
        self._saved = mask.copy(), dict(self._type_of)
        self.state.touch()

    def _autosave(self) -> None:
        self.state.attempt(self.save)

    def _painted(self) -> list[Path]:
        return listed(self.folder / "images.txt") if (self.folder / "images.txt").exists() else []

    def _mask_path(self, kind: str) -> Path:
        assert self.file
        return self.folder / kind / f"{self.file.stem}.tif"

    def _open(self) -> None:
        if not (files := ask_files(self, "An image", pictures.PICTURE_SUFFIXES)):
            return
        self.save()
        file, picture = files[0].absolute(), pictures.read_picture(files[0])
        if twins := [
            other for other in self._painted() if other.stem == file.stem and other != file
        ]:
            raise TomoloopError(
                f"{twins[0]} is painted, and has the same name as {file}. Rename this one."
            )
        self.file, mask = None, np.zeros(picture.shape[1:], np.int32)
        types: Any = mask
        if file in self._painted():
            numbered, typed = (
                self.folder / kind / f"{file.stem}.tif" for kind in ("instances", "types")
            )
            mask, types = pictures.read_nuclei(numbered, typed, picture.shape)
        self._type_of = dict(enumerate(majority(mask, types).tolist()))
        self.instances, self.types = (
            Labels(mask, name="painted nuclei"),
            class_layer(types.copy(), "their types"),
        )
        self.types.editable, self.types.contour = False, 2
        self.learn.control.show(picture_layer(picture), self.types, self.instances)
        self.file, self._saved = file, None
        self._next()
        self._saved = mask.copy(), dict(self._type_of)
        inputs = {"images": "images.txt", "instances": "instances", "types": "types"}
        self.learn.inputs.set_values({name: self.folder / part for name, part in inputs.items()})

    def _next(self) -> None:
        self.instances.selected_label = int(self.instances.data.max()) + 1
        self.instances.mode, self.workspace.viewer.layers.selection.active = "paint", self.instances
        self._set_type(self.kind.value())

    def _set_type(self, kind: int) -> None:
        self._type_of[self.instances.selected_label] = kind
