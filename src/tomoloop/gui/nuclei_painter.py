"""Painting nuclei. The masks save themselves, as folders to train on."""

from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from napari.layers import Labels
from qtpy.QtCore import QTimer

from tomoloop.errors import TomoloopError
from tomoloop.gui.pictures import class_layer, picture_layer
from tomoloop.gui.standalone import Standalone
from tomoloop.io import pictures
from tomoloop.io.atomic import write_text
from tomoloop.io.paths import listed
from tomoloop.io.volumes import name_of
from tomoloop.ops.instances import majority

SAVE_MS = 400


class NucleiPainter:
    """It belongs to the workspace, so painting goes on saving while the dock is closed."""

    def __init__(self, control: Standalone) -> None:
        self.exhibit, self.state, self.viewer = (
            control.exhibit,
            control.state,
            control.exhibit.viewer,
        )
        self.folder = control.home / "painted"
        self.inputs = {
            "images": self.folder / "images.txt",
            "instances": self.folder / "instances",
            "types": self.folder / "types",
        }
        self._lock = FileLock(self.folder / ".lock", timeout=0)
        self._file: Path | None = None
        self._instances: Any = None
        self._types: Any = None
        self._type_of: dict[int, int] = {}
        self._saved: Any = None
        self._timer = QTimer(self.state, interval=SAVE_MS)
        self._timer.timeout.connect(lambda: self.state.attempt(self.save))
        self.state.savers.extend([self.save, lambda: self._lock.release(force=True)])

    @property
    def painting(self) -> bool:
        return self._file is not None and self._instances in self.viewer.layers

    def painted(self) -> list[Path]:
        return listed(self.inputs["images"]) if self.inputs["images"].exists() else []

    def open(self, file: Path, kind: int) -> None:
        self.save()
        try:
            self._lock.acquire()
        except Timeout:
            raise TomoloopError(
                f"Another viewer is painting in {self.folder}. Close that one first."
            ) from None
        file, picture = file.absolute(), pictures.read_picture(file)
        if twins := [f for f in self.painted() if name_of(f) == name_of(file) and f != file]:
            raise TomoloopError(
                f"{twins[0]} is painted, and has the name of {file}. Rename this one."
            )
        mask = np.zeros(picture.shape[1:], np.int32)
        types: Any = mask
        if file in self.painted():
            numbered, typed = self._masks_of(file)
            mask, types = pictures.read_nuclei(numbered, typed, picture.shape)
        self._file, self._type_of = file, dict(enumerate(majority(mask, types).tolist()))
        self._instances = Labels(mask, name="painted nuclei")
        self._types = class_layer(types.copy(), "their types")
        self._instances.contour, self._types.editable = 2, False
        self._saved = mask.copy(), types.copy()
        self.exhibit.show(picture_layer(picture), self._types, self._instances, results=False)
        self.next_nucleus(kind)
        self._timer.start()

    def next_nucleus(self, kind: int) -> None:
        layer = self._instances
        layer.selected_label, layer.mode = int(layer.data.max()) + 1, "paint"
        self.viewer.layers.selection.active = layer
        self.set_type(kind)

    def set_type(self, kind: int) -> None:
        self._type_of[self._instances.selected_label] = kind

    def save(self) -> None:
        """Undo sends no event of its own, so changes are found by comparing."""
        if self._file is None:
            return
        mask = self._instances.data
        by_number = [0, *(self._type_of.get(number, 1) for number in range(1, mask.max() + 1))]
        now = mask, np.array(by_number, np.uint8)[mask]
        if all(map(np.array_equal, now, self._saved)):
            return
        for path, values in zip(self._masks_of(self._file), now, strict=True):
            pictures.write_mask(path, values)
        images = [f for f in self.painted() if f != self._file] + [self._file] * bool(mask.any())
        write_text(self.inputs["images"], "".join(f"{image}\n" for image in images))
        self._saved = mask.copy(), now[1]
        self._types.data = now[1]
        self.state.touch()

    def _masks_of(self, file: Path) -> tuple[Path, Path]:
        name = f"{name_of(file)}.tif"
        return self.inputs["instances"] / name, self.inputs["types"] / name
