"""The layers that show the current tomogram, and conversions between them and its voxels."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import DirectLabelColormap
from numpy.typing import NDArray
from qtpy.QtOpenGLWidgets import QOpenGLWidget

from tomoloop.errors import USER_ERRORS, TomoloopError
from tomoloop.geometry import Region
from tomoloop.gui.contributions import VOLUME
from tomoloop.gui.display import (
    contrast_limits,
    label_colours,
    placement,
    projection,
    smoothed,
    tint,
)
from tomoloop.gui.state import State
from tomoloop.io.arrays import Computed, Converted, Voxels
from tomoloop.io.labels import IGNORE
from tomoloop.io.project.document import PAINTED_BACKGROUND, PAINTED_IGNORE
from tomoloop.io.project.paint import Paint
from tomoloop.io.project.supervision import supervision
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume

# Roles of layers, from the bottom to the top. There is a result and a surface for each feature.
ROLES = (
    "tomogram",
    "supervised",
    "result",
    "agreement",
    "surface",
    "annotations",
    "boxes",
    "picks",
)
TRANSFORMS = ("scale", "translate", "rotate", "affine")
PLAIN_IMAGE: dict[str, Any] = {"rgb": False, "projection_mode": "none"}
SUPERVISED_LOOK: dict[str, Any] = PLAIN_IMAGE | {
    "colormap": tint("#40e0d0"),
    "contrast_limits": (0, 1),
    "opacity": 0.12,
    "visible": False,
}
BRUSH_COLOURS = {PAINTED_BACKGROUND: "#3b3b98", PAINTED_IGNORE: "#a0a0a0"}


class Scene:
    def __init__(self, viewer: Any, state: State) -> None:
        self.viewer, self.state = viewer, state
        self.smoothing = 0.0
        self.show_supervised = True
        self.volume: Volume | None = None
        self._layers: dict[tuple[str, str], Layer] = {}
        self._hidden: list[Layer] = []
        self._shown: dict[str, object] = {}
        # Before napari slices, or it would work out the supervision of the whole volume.
        viewer.dims.events.ndisplay.connect(self._before_dimensions_change, position="first")
        viewer.dims.events.ndisplay.connect(self._after_dimensions_change, position="last")
        state.painted.connect(self._refresh_supervised)

    def layer(self, role: str, feature: str = "") -> Any:
        layer = self._layers.get((role, feature))
        return layer if layer is not None and layer in self.viewer.layers else None

    def owns(self, layer: Layer) -> bool:
        return any(layer is own for own in self._layers.values())

    def show(
        self, role: str, make: Callable[..., Layer], data: Any, feature: str = "", **options: Any
    ) -> Any:
        """Put data in a role's layer. Layers are reused, since napari is slow to remove one."""
        assert self.volume
        where = placement(self.volume.voxel_size)
        if (layer := self.layer(role, feature)) is not None:
            if layer.data is not data:
                layer.data = data
            if role == "tomogram" and self.differs("placement", where):
                layer.translate, layer.rotate, layer.affine = (0, 0, 0), np.eye(3), np.eye(4)
                layer.scale = where["scale"]
            return layer
        layers, selected = self.viewer.layers, self.viewer.layers.selection.active
        layer = make(data, name=f"{feature} {role}".strip(), **where, **options)
        above = (own for (r, _), own in self._layers.items() if ROLES.index(r) > ROLES.index(role))
        position = min((layers.index(own) for own in above if own in layers), default=len(layers))
        self._layers[role, feature] = layer
        layers.append(layer)
        layers.move(len(layers) - 1, position)
        layers.selection.active = selected or layer
        for event in TRANSFORMS if role == "tomogram" else ():
            getattr(layer.events, event).connect(self._follow_tomogram)
        self.differs("placement", where)
        self._follow_tomogram()
        return layer

    def _follow_tomogram(self) -> None:
        """If the user moves the tomogram's layer, what belongs to its voxels moves along."""
        if (image := self.layer("tomogram")) is None:
            return
        for layer, name in itertools.product(self._layers.values(), TRANSFORMS):
            own, wanted = (getattr(one, name) for one in (layer, image))
            if name == "affine":
                own, wanted = own.affine_matrix, wanted.affine_matrix
            if not np.allclose(own, wanted):
                setattr(layer, name, wanted)

    def blank(self) -> Computed:
        assert self.volume
        return Computed(self.volume.shape, np.uint8, lambda part: np.zeros(part.shape, np.uint8))

    def remove(self, role: str) -> None:
        self.keep_only(role, [])

    def keep_only(self, role: str, features: Sequence[str]) -> None:
        for key in [key for key in self._layers if key[0] == role and key[1] not in features]:
            if (layer := self._layers.pop(key)) in self.viewer.layers:
                # napari frees the layer's OpenGL objects at once, and crashes without a context.
                for canvas in self.viewer.window.main_menu.window().findChildren(QOpenGLWidget):
                    canvas.makeCurrent()
                self.viewer.layers.remove(layer)

    def differs(self, part: str, value: object) -> bool:
        """Whether `part` was last drawn for another value. Drawing it is then up to the caller."""
        old, self._shown[part] = self._shown.get(part, self), value
        return old != value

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
            same = (
                self.volume
                and self.volume.name == volume.name
                and self.layer("tomogram") is not None
            )
            depth = self.plane().start[0] if same else volume.shape[0] // 2
            if self.volume and bool(self.volume.voxel_size) != bool(volume.voxel_size):
                self._clear()  # napari cannot mix units, even for a moment.
            moved = self.differs("source", source)
            self._shown = {"source": source} if moved else self._shown
            self._show_image(volume, entry.invert, moved)
            if moved:
                self.viewer.dims.set_point(0, self.to_world((depth, 0, 0))[0])
            self._shown["image"] = look
        self._show_paint(project.paint(entry))
        feature = self.state.feature if self.show_supervised else None
        if (
            self.differs("supervised", feature and (feature, entry.boxes))
            or self.layer("supervised") is None
        ):
            data: Voxels = self.blank()
            if feature:
                labels = supervision(project.paint(entry), entry.boxes, feature)
                data = Converted(labels, np.uint8, lambda values: values != IGNORE)
            new = self.layer("supervised") is None
            layer = self.show("supervised", Image, data, **SUPERVISED_LOOK)
            self._hidden += [layer] * new
            self._after_dimensions_change()

    def _clear(self) -> None:
        for role in reversed(ROLES):
            self.remove(role)
        self._shown, self.volume = {}, None

    def _show_image(self, volume: Volume, invert: bool, moved: bool) -> None:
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
                role in ("supervised", "result", "agreement")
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
        if self.differs("colours", (layer, colours)) or not isinstance(
            layer.colormap, DirectLabelColormap
        ):
            layer.colormap = label_colours(colours)

    def to_world(self, voxel: Any) -> NDArray[np.float64]:
        return np.asarray(self._image().data_to_world(voxel))

    def to_voxel(self, world: Any) -> NDArray[np.float64]:
        return np.asarray(self._image().world_to_data(world))

    def plane(self) -> Region:
        """The slice on show, or all of the volume in 3D."""
        shape, dims = self._image().data.shape, self.viewer.dims
        point = np.clip(self.to_voxel(dims.point).round(), 0, np.subtract(shape, 1))
        sliced = np.isin(np.arange(dims.ndim - 3, dims.ndim), dims.not_displayed)
        return Region.between(np.where(sliced, point, 0), np.where(sliced, point + 1, shape))

    def visible(self) -> Region:
        """The part of the slice that the canvas shows."""
        plane, (first, last) = self.plane(), self._image().corner_pixels
        if self.viewer.dims.ndisplay == 3:
            return plane
        sliced = np.equal(plane.shape, 1)
        seen = Region.between(
            np.where(sliced, plane.start, first), np.where(sliced, plane.stop, last + 1)
        )
        return seen & plane if min((seen & plane).shape[1:]) > 1 or sliced[1:].any() else plane

    def look_at(self, voxel: Any) -> None:
        world, dims = self.to_world(voxel), self.viewer.dims
        dims.set_point(range(dims.ndim - 3, dims.ndim), world.tolist())
        self.viewer.scene.camera.center = [dims.point[axis] for axis in dims.displayed]

    def _image(self) -> Any:
        if (layer := self.layer("tomogram")) is None:
            raise TomoloopError("No tomogram is on show. Choose one under Data.")
        return layer

    def _refresh_supervised(self) -> None:
        if (layer := self.layer("supervised")) is not None:
            layer.refresh(extent=False)

    def show_surfaces(self) -> None:
        """Go to 3D with only the surfaces and boxes on show, until the view is flat again."""
        self._hide("tomogram", "result", "agreement", "annotations")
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
