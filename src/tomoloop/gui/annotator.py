"""The annotation tools, and the shortcuts that a model makes possible."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.events import Job
from tomoloop.gui.boxes import BoxEditor
from tomoloop.gui.jobs import Work
from tomoloop.gui.results import Results
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import State
from tomoloop.io.project.document import PAINTED_BACKGROUND, PAINTED_IGNORE, UNPAINTED, Box, BoxKind
from tomoloop.settings import PredictSettings

if TYPE_CHECKING:
    from tomoloop.tasks.segment.suggest import Suggestion

BRUSHES = {"background": PAINTED_BACKGROUND, "ignore": PAINTED_IGNORE}


class Annotator:
    def __init__(self, state: State, scene: Scene, boxes: BoxEditor, results: Results) -> None:
        self.state, self.scene, self.boxes, self.results = state, scene, boxes, results
        self.suggestions: list[Suggestion] = []
        self._surveys = 0
        self._project: object = None
        self._accepted: tuple[Box, tuple[Any, ...], bool] | None = None
        """The box that Accept added, the voxels that it painted, and whether they still are."""
        state.painted.connect(lambda: state.attempt(self._follow_undo))
        scene.viewer.layers.selection.events.active.connect(state.touch)

    @property
    def tool(self) -> str | None:
        """Read from napari, whose own controls can change it too."""
        active, paint = self.scene.viewer.layers.selection.active, self.scene.layer("annotations")
        if active is not None and active is self.scene.layer("boxes"):
            return f"{self.boxes.kind} box"
        if active is None or active is not paint or paint.mode == "pan_zoom":
            return None
        if paint.mode == "erase" or paint.selected_label == UNPAINTED:
            return "erase"
        return next((k for k, value in BRUSHES.items() if value == paint.selected_label), "paint")

    def sync(self) -> None:
        if self._project is not self.state.project:
            self._project, self.suggestions = self.state.project, []
        if self.scene.differs("accepted", None):
            self._accepted = None
        paint, feature = self.scene.layer("annotations"), self.state.feature
        if paint is not None and self.scene.differs("brush", (paint, feature and feature.value)):
            paint.events.mode.connect(self.state.touch)
            paint.events.selected_label.connect(self._on_label)
            paint.selected_label = feature.value if feature else PAINTED_BACKGROUND

    def _on_label(self, event: Any) -> None:
        """napari's own controls can choose any number, but only ours may be painted."""
        paint, feature = event.source, self.state.feature
        names = {one.value: one.name for one in self.state.document.features}
        if paint.selected_label not in (UNPAINTED, *BRUSHES.values(), *names):
            paint.selected_label = feature.value if feature else PAINTED_BACKGROUND
        elif feature and names.get(paint.selected_label, feature.name) != feature.name:
            self.state.select(feature_name=names[paint.selected_label])
        self.state.touch()

    def use_brush(self, name: str) -> None:
        """paint, erase, background or ignore."""
        self.state.current()
        self.state.select()  # Brings back a layer that was deleted.
        self.boxes.features()
        paint, feature = self.scene.layer("annotations"), self.state.feature
        if paint is not None and feature:
            self.scene.viewer.layers.selection.active, paint.visible = paint, True
            paint.selected_label = BRUSHES.get(name, feature.value)
            paint.mode = "erase" if name == "erase" else "paint"

    def use_boxes(self, kind: BoxKind) -> None:
        self.state.current()
        self.state.select()
        self.boxes.kind = kind
        if (layer := self.scene.layer("boxes")) is not None:
            self.scene.viewer.layers.selection.active, layer.visible = layer, True

    def accept(self) -> None:
        """Copy the prediction into the paint in the box at hand, and let the box vouch for it."""
        box, paint = self._box_at_hand(), self.scene.layer("annotations")
        if box.kind == "background":
            box = self.boxes.new(np.add(box.start, np.floor_divide(box.size, 2)), "slice")
        masks = {name: self.results.predicted(name, box.region) for name in box.features}
        free = paint.data[box.region.index] == UNPAINTED

        def voxels(mask: Any) -> tuple[Any, ...]:
            return tuple((np.argwhere(mask) + box.start).T)

        with paint.block_history():
            for name, mask in masks.items():
                still_free = paint.data[box.region.index] == UNPAINTED
                paint.data_setitem(
                    voxels(mask & still_free), self.state.document.feature(name).value
                )
        pasted = voxels(free & np.any(list(masks.values()), axis=0))
        self._accepted = (
            (box, pasted, True) if pasted[0].size and box not in self.boxes.boxes else None
        )
        self.boxes.add(box)
        self.use_brush("paint")
        self.state.say("The prediction in this box is now a label. Correct it with the brush.")

    def _follow_undo(self) -> None:
        """Without its paint, an accepted box would call the feature background."""
        if self._accepted and (paint := self.scene.layer("annotations")) is not None:
            box, voxels, was_painted = self._accepted
            if (painted := bool(paint.data[voxels].any())) != was_painted:
                self._accepted = box, voxels, painted
                if painted:
                    self.boxes.add(box)
                else:
                    self.boxes.remove(box)

    def place(self) -> None:
        """Take the suggested box, to paint in."""
        self.boxes.add(self._box_at_hand())
        self.use_brush("paint")

    def mark_background(self) -> None:
        """Say that the suggested box holds none of its feature, and move on."""
        if not (self.boxes.proposed and (self.boxes.proposed.region & self.scene.visible()).size):
            raise TomoloopError("No suggestion is on show. For other places, use a Background box.")
        self.boxes.add(self.boxes.proposed.but(kind="background"))
        if self.suggestions:
            self.next_suggestion()

    def next_suggestion(self) -> None:
        names = {entry.name for entry in self.state.document.tomograms}
        self.suggestions = [one for one in self.suggestions if one.tomogram in names]
        if not self.suggestions:
            self.suggest()
            return
        one = self.suggestions.pop(0)
        self.state.select(tomogram_name=one.tomogram, feature_name=one.feature)
        self.scene.viewer.dims.order = range(self.scene.viewer.dims.ndim)
        self.scene.look_at(one.centre)
        self.boxes.selected, self.boxes.proposed = None, self.boxes.new(one.centre, "slice")
        self.boxes.draw()
        self.results.show_slice()
        self.state.say(
            f"{one.tomogram}, {one.feature}: {one.reason} ({len(self.suggestions)} more)."
        )

    def suggest(self) -> None:
        project, _ = self.state.current()
        settings = PredictSettings(model=self.results.model_folder())
        edge, seed = self.boxes.edge, self._surveys
        self._surveys += 1

        def start() -> Job[Any]:
            from tomoloop.tasks.segment.suggest import suggest

            return suggest(project, settings, edge, seed=seed)

        self.state.start_task(Work("Looking for places to label", start, self._show_suggestions))

    def _show_suggestions(self, suggestions: "list[Suggestion]") -> None:
        self.suggestions = suggestions
        if suggestions:
            self.next_suggestion()

    def _box_at_hand(self) -> Box:
        """The suggested box or the selected one, if it is in view; or else a new one, mid-view."""
        seen = self.scene.visible()
        for box in (self.boxes.proposed, self.boxes.selected):
            current = box and box in (self.boxes.proposed, *self.boxes.boxes)
            if (
                box
                and current
                and (box.region & seen).size
                and set(self.boxes.features()) <= set(box.features)
            ):
                return box
        return self.boxes.new(np.add(seen.start, seen.stop) // 2)
