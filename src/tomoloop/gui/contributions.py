"""napari's reader, writer and sample data, on top of the engine's reader and writer."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image

from tomoloop.errors import TomoloopError
from tomoloop.geometry import as_vector
from tomoloop.gui.display import POINT_LOOK, contrast_limits, placement
from tomoloop.io.centres import centres_for, read_centres
from tomoloop.io.labels import LabelVolume
from tomoloop.io.ome_zarr import is_zarr
from tomoloop.io.segmentations import full_scale, holds_our_probabilities
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import SUFFIXES, read_volume, write_volume
from tomoloop.simulate import simulate_tomogram

LayerData = tuple[Any, dict[str, Any], str]

# Keys in a layer's metadata.
VOLUME, CLASSES = "tomoloop_volume", "tomoloop_classes"
MOST_LABELS = 256


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    paths = [path] if isinstance(path, str | Path) else path
    ours = (is_zarr(one) or one.name.lower().endswith(SUFFIXES) for one in map(Path, paths))
    return _read if all(ours) else None


def _read(path: str | list[str]) -> list[LayerData]:
    return [_layer(read_volume(one)) for one in ([path] if isinstance(path, str | Path) else path)]


def get_points_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    return _read_points if isinstance(path, str) else None


def _read_points(path: str) -> list[LayerData]:
    """On the topmost tomogram that is open, since most conventions need its grid."""
    viewer, table = napari.current_viewer(), read_centres(Path(path))
    images = [
        layer
        for layer in (viewer.layers if viewer else ())
        if isinstance(layer, Image) and layer.ndim == 3
    ]
    options = {"name": Path(path).stem, **POINT_LOOK}
    if not images:
        if table.centred or table.as_shares:
            raise TomoloopError(f"{path} depends on its tomogram's size. Open the tomogram first.")
        size = None if table.pixel_size is None else as_vector([np.mean(table.pixel_size)] * 3)
        return [
            (
                table.in_voxels(Volume(np.zeros((1, 1, 1)), size)),
                options | placement(size),
                "points",
            )
        ]
    image = next((layer for layer in reversed(images) if VOLUME in layer.metadata), images[-1])
    (points,) = centres_for([layer_volume(*image.as_layer_data_tuple()[:2])], [path])
    where = {"scale": image.scale, "translate": image.translate, "units": image.units}
    return [(points, options | where, "points")]


def _layer(volume: Volume) -> LayerData:
    options = {"name": volume.name, "metadata": {VOLUME: volume}, **placement(volume.voxel_size)}
    if volume.channels and not volume.indexed:
        if volume.in_colour:
            return (
                np.stack([one[...] for one in volume.channels], -1).astype(np.uint8),
                options | {"rgb": True},
                "image",
            )
        return (
            np.stack([one[...] for one in volume.channels]),
            options | {"channel_axis": 0},
            "image",
        )
    if holds_our_probabilities(volume):
        limits = (0, full_scale(volume))
        return (
            volume.data,
            options | {"contrast_limits": limits, "colormap": "magenta", "blending": "additive"},
            "image",
        )
    if _looks_like_labels(volume):
        # A copy, because a mapped file is read-only and so cannot be painted.
        labels = LabelVolume.read(volume)
        kind = np.result_type(*map(np.min_scalar_type, (labels.values[0], labels.values[-1])))
        return labels.volume.data[...].astype(kind), options, "labels"
    return (
        volume.data,
        options | {"contrast_limits": contrast_limits(volume.data), "rgb": False},
        "image",
    )


def _looks_like_labels(volume: Volume) -> bool:
    """Whole numbers in long runs. Noise changes from nearly every voxel to the next."""
    planes = np.stack(volume.sample(5))
    few = len(np.unique(planes[:, ::4, ::4])) <= MOST_LABELS
    runs = np.mean(planes[..., 1:] == planes[..., :-1]) > 0.85 if planes.shape[-1] > 1 else False
    return bool(few and runs and np.isfinite(planes).all() and (planes % 1 == 0).all())


def layer_volume(data: Any, options: dict[str, Any]) -> Volume:
    """A layer's voxels, with its scale in Å and the origin of the file that it came from."""
    from pint import get_application_registry

    registry, scale = get_application_registry(), options.get("scale", (1,))
    units = [registry.Unit(unit) for unit in options.get("units") or ["pixel"] * len(scale)]
    size = None
    if all(unit.is_compatible_with("angstrom") for unit in units):
        lengths = [(step * unit).m_as("angstrom") for step, unit in zip(scale, units, strict=True)]
        size = as_vector([lengths[-1], *lengths][-3:])
    if options.get("multiscale"):
        data = data[0]
    original = options.get("metadata", {}).get(VOLUME)
    volume = Volume(data, size, re.sub(r"[^\w .-]", "_", options.get("name", Volume.name)))
    return (
        replace(volume, origin=original.origin, first_index=original.first_index)
        if original
        else volume
    )


def write_layer(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    original = options.get("metadata", {}).get(VOLUME)
    if (
        original
        and original.path
        and data is original.data
        and original.path.resolve() == Path(path).resolve()
    ):
        raise TomoloopError(f"{path} is the file that this layer shows. Choose another name.")
    write_volume(path, layer_volume(data, options))
    return [path]


def simulated_sample() -> list[LayerData]:
    simulation = simulate_tomogram()
    where, tomogram = placement((simulation.voxel_size,) * 3), simulation.tomogram
    return [
        (
            tomogram,
            {"name": "simulated", "contrast_limits": contrast_limits(tomogram), **where},
            "image",
        ),
        (
            simulation.labels,
            {"name": "simulated_labels", "metadata": {CLASSES: simulation.classes}, **where},
            "labels",
        ),
    ]
