"""How volumes look in napari."""

from typing import Any

import numpy as np
import scipy  # It loads ndimage at first use.
from napari.utils.colormaps import Colormap, DirectLabelColormap
from numpy.typing import NDArray

from tomoloop.geometry import Region, Vector, as_shape
from tomoloop.io.arrays import Computed, Voxels

CLEAR = (0, 0, 0, 0)
POINT_LOOK: dict[str, Any] = {
    "ndim": 3,
    "size": 12,
    "face_color": "transparent",
    "border_color": "#ffea00",
    "border_width": 0.15,
    "projection_mode": "rescale_linear",
    "blending": "translucent_no_depth",
}


def placement(voxel_size: Vector | None) -> dict[str, Any]:
    """Every layer gets both, since one layer without them turns units off for the viewer."""
    unit = "angstrom" if voxel_size else "pixel"
    return {"scale": voxel_size or (1, 1, 1), "units": (unit,) * 3}


def contrast_limits(data: Voxels) -> tuple[float, float]:
    """From a few slices, by percentiles, so that neither a hot voxel nor padding decides them."""
    step = 1 + max(data.shape[1:]) // 512
    depths = np.unique(np.linspace(0.3, 0.7, 3) * data.shape[0] // 1).astype(int)
    return limits_of(np.stack([data[z][::step, ::step] for z in depths]))


def limits_of(sample: NDArray[Any]) -> tuple[float, float]:
    values = sample[np.isfinite(sample)].astype(np.float64)
    if not values.size:
        return 0, 1
    varied = values[1:][values[1:] != values[:-1]]
    low, high = np.percentile(varied if varied.size > 100 else values, (0.3, 99.7))
    return (
        (float(low), float(high)) if high > low else (float(values.min()), float(values.max()) + 1)
    )


def _finite(values: Any) -> NDArray[np.float32]:
    """So that a filter does not spread NaN or infinity."""
    values = np.array(values, np.float32)
    if not (good := np.isfinite(values)).all():
        values[~good] = values[good].mean() if good.any() else 0
    return np.asarray(values)


def projection(data: Voxels) -> str:
    """In 3D, the extreme along each ray on the side where the features lie."""
    middle = _finite(data[data.shape[0] // 2][:512, :512])
    low, median, high = np.percentile(scipy.ndimage.uniform_filter(middle, 3), (0.5, 50, 99.5))
    return "mip" if high - median > median - low else "minip"


def smoothed(data: Voxels, sigma: float) -> Voxels:
    """Blurs each slice with its neighbours as it is shown. A whole volume is shown as it is."""
    if not sigma:
        return data
    whole = Region.of(data.shape)

    def read(region: Region) -> NDArray[np.float32]:
        if min(region.shape) > 1:
            return np.asarray(data[region.index])
        axis = int(np.argmin(region.shape))
        window = region.grown(round(1.5 * sigma) * (np.arange(3) == axis)) & whole
        distance = np.arange(window.start[axis], window.stop[axis]) - region.start[axis]
        weights = np.exp(-0.5 * (distance / sigma) ** 2, dtype=np.float32)
        plane = np.average(_finite(data[window.index]), axis, weights)
        return np.expand_dims(scipy.ndimage.gaussian_filter(plane, sigma, truncate=2.5), axis)

    return Computed(as_shape(data.shape), np.float32, read)


def tint(colour: str) -> Colormap:
    """Clear at the lower contrast limit, then paler than `colour`, to stand apart from paint."""
    rgb = [0.35 + 0.65 * channel / 255 for channel in bytes.fromhex(colour[1:])]
    colours = [(*rgb, 0), (*rgb, 0), (*rgb, 0.55), (*rgb, 1)]
    return Colormap(colours, controls=[0, 0.004, 0.008, 1], name=f"tint {colour}")


def label_colours(colours: dict[int, str]) -> DirectLabelColormap:
    clear: dict[Any, Any] = {None: CLEAR, 0: CLEAR}
    return DirectLabelColormap(color_dict=clear | colours)


def show_nearby_points(viewer: Any, layer: Any) -> None:
    """A point shows only within the slice's thickness. Our images and labels ignore that."""
    viewer.dims.thickness = (*viewer.dims.thickness[:-3], *(POINT_LOOK["size"] * layer.scale))
