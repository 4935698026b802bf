"""Showing the current tomogram, its paint and what is supervised."""

from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import DirectLabelColormap

from tomoloop.errors import USER_ERRORS
from tomoloop.gui.display import (
    contrast_limits,
    label_colours,
    projection,
    smoothed,
    tint,
)
from tomoloop.gui.layers import ROLES, Layers
from tomoloop.gui.state import State
from tomoloop.io.arrays import Converted, Voxels
from tomoloop.io.labels import IGNORE
from tomoloop.io.project.document import PAINTED_BACKGROUND, PAINTED_IGNORE
from tomoloop.io.project.paint import Paint
from tomoloop.io.project.supervision import supervision
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume
from tomoloop.tasks.steering import View

PLAIN_IMAGE: dict[str, Any] = {"rgb": False, "projection_mode": "none"}
SUPERVISED_LOOK: dict[str, Any] = PLAIN_IMAGE | {
    "colormap": tint("#40e0d0"),
    "contrast_limits": (0, 1),
    "opacity": 0.12,
    "visible": False,
}
BRUSH_COLOURS = {PAINTED_BACKGROUND: "#3b3b98", PAINTED_IGNORE: "#a0a0a0"}


class Scene(Layers):
    def __init__(self, viewer: Any, state: State) -> None:
        super().__init__(viewer, state)
        self.state = state
        self.smoothing = 0.0
        self.show_supervised = True
        self._hidden: list[Layer] = []
        # Before napari slices, or it would work out the supervision of the whole volume.
        viewer.dims.events.ndisplay.connect(self._before_dimensions_change, position="first")
        viewer.dims.events.ndisplay.connect(self._after_dimensions_change, position="last")
        state.painted.connect(lambda: self.redraw("supervised"))

    def sync(self) -> None:
        """Bring the layers in line with the project, redrawing only what has changed."""
        project, entry = self.state.project, self.state.entry
        if not (project and entry):
            self._clear()
            return
        flavour = self.state.flavour if self.state.flavour in entry.flavours else MAIN
        source = project, entry.name, entry.file, entry.voxel_size
        look = source, flavour, entry.flavours.get(flavour), entry.invert, self.smoothing
        if self._shown.get("image") != look or self.layer("tomogram") is None:
            try:
                volume = project.volume(entry, flavour)
            except USER_ERRORS:
                self._clear()
                raise
            shown = self.layer("tomogram") is not None and self.volume and self.volume.name
            depth = self.plane().start[0] if shown == volume.name else volume.shape[0] // 2
            if self.volume and bool(self.volume.voxel_size) != bool(volume.voxel_size):
                self._clear()  # napari cannot mix units, even for a moment.
            moved = self.differs("source", source)
            self._shown = {"source": source} if moved else self._shown
            self._show_image(volume, entry.invert, moved)
            if moved:
                self.viewer.dims.set_point(-3, self.to_world((depth, 0, 0))[0])
            self._shown["image"] = look
        self._show_paint(project.paint(entry))
        feature = self.state.feature if self.show_supervised else None
        new = self.layer("supervised") is None
        if self.differs("supervised", feature and (feature, entry.boxes)) or new:
            data: Voxels = self.blank()
            if feature:
                labels = supervision(project.paint(entry), entry.boxes, feature)
                data = Converted(labels, np.uint8, lambda values: values != IGNORE)
            layer = self.show("supervised", Image, data, **SUPERVISED_LOOK)
            self._hidden += [layer] * new
            self._after_dimensions_change()

    def view(self) -> View | None:
        """What a preview should cover, if a slice is on show."""
        entry, flat = self.state.entry, self.viewer.dims.ndisplay == 2
        shown = entry and flat and self.layer("tomogram") is not None
        return View(entry.name, self.visible()) if entry and shown else None

    def _clear(self) -> None:
        for role in reversed(ROLES):
            self.remove(role)
        self._shown, self.volume = {}, None

    def _show_image(self, volume: Volume, invert: bool, moved: bool) -> None:
        from tomoloop.gui.contributions import VOLUME

        self.volume = volume
        data = smoothed(volume.data, self.smoothing)
        limits = contrast_limits(data)
        layer = self.show("tomogram", Image, data, contrast_limits=limits, **PLAIN_IMAGE)
        layer.name, layer.metadata = volume.name, {VOLUME: volume}
        layer.colormap, layer.rendering = "gray_r" if invert else "gray", projection(volume.data)
        layer.contrast_limits_range = layer.contrast_limits = limits
        if not moved:
            return
        if any(role == "surface" for role, _ in self._layers):
            self.viewer.dims.ndisplay = 2
        for role, feature in list(self._layers):
            if (
                role in ("denoised", "supervised", "result", "agreement")
                and self.layer(role, feature) is not None
            ):
                self.show(role, Image, self.blank(), feature)
        self._show_paint(self.state.current()[0].paint(self.state.current()[1]))
        self.viewer.dims.axis_labels = ("z", "y", "x")
        self.viewer.reset_view()

    def _show_paint(self, paint: Paint) -> None:
        old = self.layer("annotations")
        if old is not None and old.data is not paint:
            # This ends its undo history, which would otherwise replay into another tomogram.
            mode, old.editable = old.mode, False
            old.editable, old.mode = True, mode
        layer = self.show("annotations", Labels, paint, opacity=0.8)
        if old is None:
            layer.brush_size = 6
        features = self.state.document.features
        colours = {feature.value: feature.colour for feature in features} | BRUSH_COLOURS
        shuffled = not isinstance(layer.colormap, DirectLabelColormap)
        if self.differs("colours", (layer, colours)) or shuffled:
            layer.colormap = label_colours(colours)

    def show_surfaces(self) -> None:
        """Go to 3D with only the surfaces and boxes on show, until the view is flat again."""
        self._hide("tomogram", "denoised", "result", "agreement", "annotations")
        self.viewer.dims.ndisplay = 3

    def _hide(self, *roles: str) -> None:
        hidden = [one for (role, _), one in self._layers.items() if role in roles and one.visible]
        for layer in hidden:
            layer.visible = False
        self._hidden += hidden

    def _before_dimensions_change(self) -> None:
        if self.viewer.dims.ndisplay == 3:
            self._hide("supervised")
        else:
            self.remove("surface")

    def _after_dimensions_change(self) -> None:
        while self._hidden and self.viewer.dims.ndisplay == 2:
            self._hidden.pop().visible = True
