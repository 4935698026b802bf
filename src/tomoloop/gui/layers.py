"""The layers that we own in a viewer, and conversions between them and the tomogram's voxels."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer
from numpy.typing import NDArray
from qtpy.QtCore import QObject, QTimer
from qtpy.QtOpenGLWidgets import QOpenGLWidget

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.gui.display import placement
from tomoloop.io.arrays import Computed
from tomoloop.io.volume import Volume

# Roles of layers, from the bottom to the top. There is a result and a surface for each feature.
ROLES = (
    "tomogram",
    "denoised",
    "supervised",
    "result",
    "agreement",
    "surface",
    "annotations",
    "boxes",
    "picks",
)
TRANSFORMS = ("scale", "translate", "rotate", "affine")
REDRAW_MS = 10  # The parts of one preview all come within this.


def remove_layer(viewer: Any, layer: Layer) -> None:
    if layer in viewer.layers:
        # napari frees the layer's OpenGL objects at once, and crashes without a context.
        for canvas in viewer.window.main_menu.window().findChildren(QOpenGLWidget):
            canvas.makeCurrent()
        viewer.layers.remove(layer)


class Layers:
    def __init__(self, viewer: Any, owner: QObject) -> None:
        self.viewer = viewer
        self.volume: Volume | None = None
        self._layers: dict[tuple[str, str], Layer] = {}
        self._shown: dict[str, object] = {}
        self._changed: set[tuple[str, str]] = set()
        self._redraw = QTimer(owner, singleShot=True, interval=REDRAW_MS, timeout=self._refresh)

    def layer(self, role: str, feature: str = "") -> Any:
        layer = self._layers.get((role, feature))
        return layer if layer is not None and layer in self.viewer.layers else None

    def other_layers(self) -> list[Any]:
        """Volumes that were opened through napari itself."""
        volumes = (one for one in self.viewer.layers if isinstance(one, Image | Labels))
        return [one for one in volumes if one.ndim == 3 and one not in self._layers.values()]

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

    def redraw(self, role: str, feature: str = "") -> None:
        """Its data have changed in place. Many changes in a row give one redraw."""
        self._changed.add((role, feature))
        if not self._redraw.isActive():
            self._redraw.start()

    def _refresh(self) -> None:
        while self._changed:
            if (layer := self.layer(*self._changed.pop())) is not None:
                layer.refresh(extent=False, thumbnail=False)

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
            remove_layer(self.viewer, self._layers.pop(key))

    def differs(self, part: str, value: object) -> bool:
        """Whether `part` was last drawn for another value. Drawing it is then up to the caller."""
        old, self._shown[part] = self._shown.get(part, self), value
        return old != value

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
