"""Placing, moving and removing boxes with the mouse, with undo."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from napari.layers import Vectors

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, as_shape
from tomoloop.gui.outlines import distance_to_outline, edges
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import State
from tomoloop.io.project.document import Box, BoxKind
from tomoloop.io.project.edits import new_box

DEFAULT_EDGE = 64
GRAB_PIXELS, CLICK_PIXELS = 7, 4
COLOURS = {"slice": "#00e5ff", "volume": "#76ff03", "background": "#ff5252"}
SELECTED, PROPOSED = "#ffffff", "#ffea00"

LOOK: dict[str, Any] = {"vector_style": "line", "opacity": 1, "blending": "translucent_no_depth"}

Boxes = tuple[Box, ...]


class BoxEditor:
    def __init__(self, state: State, scene: Scene) -> None:
        self.state, self.scene, self.viewer = state, scene, scene.viewer
        self.kind: BoxKind = "slice"
        self.edge = DEFAULT_EDGE
        self.for_all_features = False
        self.selected: Box | None = None
        self.proposed: Box | None = None
        """Drawn, but not part of the project: a suggestion, or a box that is being dragged."""
        self._undo: list[Boxes] = []
        self._redo: list[Boxes] = []
        self._expected: list[Boxes] = []
        for event in ("point", "ndisplay", "order"):
            getattr(self.viewer.dims.events, event).connect(self.draw)

    @property
    def boxes(self) -> Boxes:
        return self.state.entry.boxes if self.state.entry else ()

    @property
    def can_undo(self) -> bool:
        return bool(self._undo)

    def sync(self) -> None:
        if self.scene.volume is None:
            return
        # Undo knows only its own edits: an import, a rename or another tomogram ends its history.
        if self.scene.differs("box history", None) or self.boxes not in self._expected:
            self._undo, self._redo, self.selected, self.proposed = [], [], None, None
            self._expected = [self.boxes]
        old = self.scene.layer("boxes")
        data = np.empty((0, 2, 3)) if old is None else old.data
        layer = self.scene.show("boxes", Vectors, data, **LOOK)
        if old is None:
            layer.mouse_drag_callbacks.append(self._on_mouse)
            keys = {
                "Backspace": self.delete,
                "Control-Z": self.undo,
                "Control-Shift-Z": self.redo,
            }
            for key, action in keys.items():
                layer.bind_key(key, lambda _, action=action: self.state.act(action))
        self.draw()

    def draw(self) -> None:
        layer = self.scene.layer("boxes")
        if layer is None or self.scene.layer("tomogram") is None:
            return
        plane = self.scene.plane()
        drawn = [(b, SELECTED if b == self.selected else COLOURS[b.kind]) for b in self.boxes]
        drawn += [(self.proposed, PROPOSED)] if self.proposed else []
        drawn = [(box, colour) for box, colour in drawn if (box.region & plane).size]
        if not self.scene.differs("outlines", (layer, drawn, plane if drawn else None)):
            return
        lines = [edges(box.region, plane) for box, _ in drawn]
        with layer.events.data.blocker():  # Outlines must not stretch the sliders' range.
            layer.data = np.concatenate([np.empty((0, 2, 3)), *lines])
        if drawn:
            layer.edge_width = max(0.7, max(plane.shape) / 400)
            layer.edge_color = [c for (_, c), own in zip(drawn, lines, strict=True) for _ in own]

    def features(self) -> list[str]:
        if self.state.feature is None:
            raise TomoloopError("Add a feature first: a box vouches for one.")
        return (
            self.state.document.feature_names
            if self.for_all_features
            else [self.state.feature.name]
        )

    def new(self, centre: Any, kind: BoxKind | None = None) -> Box:
        entry, kind = self.state.current()[1], kind or self.kind
        if kind == "slice" and self.scene.plane().shape[0] > 1 and self.viewer.dims.ndisplay == 2:
            raise TomoloopError("Slice boxes lie in xy. Roll the axes back to place one.")
        return new_box(kind, self.features(), centre, self.edge, entry.shape)

    def add(self, box: Box) -> None:
        self.selected, self.proposed = box, None
        self._commit([*self.boxes, box])
        project, entry = self.state.current()
        values = [self.state.document.feature(name).value for name in box.features]
        if (
            box.kind == "background"
            and np.isin(project.paint(entry).read(box.region), values).any()
        ):
            self.state.say(
                "Paint inside this box still counts. Erase it if it is wrong.", warning=True
            )

    def delete(self) -> None:
        if self.selected not in self.boxes:
            raise TomoloopError("Select a box first: click its outline, or its line in the list.")
        self.remove(self.selected)

    def remove(self, box: Box | None) -> None:
        self._commit([other for other in self.boxes if other != box])

    def undo(self) -> None:
        self._travel(self._undo, self._redo)

    def redo(self) -> None:
        self._travel(self._redo, self._undo)

    def go_to(self, box: Box) -> None:
        self.selected = box
        self.scene.look_at(np.add(box.start, np.floor_divide(box.size, 2)))
        self.draw()

    def _commit(self, boxes: Sequence[Box]) -> None:
        before = self._store(tuple(dict.fromkeys(boxes)))
        if self.boxes != before:
            self._undo.append(before)
            self._redo.clear()

    def _travel(self, source: list[Boxes], target: list[Boxes]) -> None:
        if source:
            target.append(self._store(source[-1]))
            source.pop()

    def _store(self, boxes: Boxes) -> Boxes:
        before = self.boxes
        self._expected = [boxes, before]  # The latter stays if they cannot be saved.
        self.state.edit_tomogram(boxes=boxes)
        self._expected = [boxes]
        return before

    def _on_mouse(self, layer: Any, event: Any) -> Iterator[None]:
        """A click adds a box, dragging an outline moves one, and a right click on it removes it."""
        if self.viewer.dims.ndisplay == 3 or self.scene.layer("tomogram") is None:
            return
        start = self.scene.to_voxel(event.position)
        pressed_at = np.array(event.pos)
        button = event.button
        grabbed, plane = self._grabbed(start), self.scene.plane()
        layer.mouse_pan, dragged = grabbed is None, False
        yield
        while event.type == "mouse_move":
            dragged |= bool(np.abs(event.pos - pressed_at).max() > CLICK_PIXELS)
            if grabbed and dragged:
                self.proposed = self._moved(grabbed, self.scene.to_voxel(event.position) - start)
                self.draw()
            yield
        layer.mouse_pan = True
        if grabbed:
            moved = self.proposed if dragged and self.proposed else grabbed
            self.selected, self.proposed = moved, None
            boxes = [moved if box == grabbed else box for box in self.boxes]
            self.state.act(
                self.delete if button == 2 and not dragged else lambda: self._commit(boxes)
            )
        elif not dragged and button == 1 and (Region.around(start, (1, 1, 1)) & plane).size:
            self.state.act(lambda: self.add(self.new(start)))

    def _grabbed(self, point: Any) -> Box | None:
        plane, voxel = self.scene.plane(), self.scene.layer("tomogram").scale[-1]
        distances = {box: distance_to_outline(box.region, plane, point) for box in self.boxes}
        nearest = min(distances, key=distances.__getitem__, default=None)
        reach = GRAB_PIXELS / (self.viewer.scene.camera.zoom * voxel)
        return nearest if nearest and distances[nearest] <= reach else None

    def _moved(self, box: Box, shift: Any) -> Box:
        room = np.subtract(self.state.current()[1].shape, box.size)
        return box.but(start=as_shape(np.clip(np.add(box.start, np.round(shift)), 0, room)))
