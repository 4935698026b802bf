"""Boxes as line segments at their true size."""

import itertools

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Region


def edges(box: Region, plane: Region) -> NDArray[np.float64]:
    """(edges, 2, 3) starts and directions: four where a slice cuts the box, or all twelve in 3D."""
    if not (box & plane).size:
        return np.empty((0, 2, 3))
    flat = np.equal(plane.shape, 1)
    low = np.where(flat, plane.start, np.subtract(box.start, 0.5))
    span = np.where(flat, 0, box.shape)
    corners = {tuple(low + span * corner) for corner in itertools.product((0, 1), repeat=3)}
    return np.array(
        [
            (corner, span * (np.arange(3) == axis))
            for corner in sorted(corners)
            for axis in range(3)
            if span[axis] and corner[axis] == low[axis]
        ]
    ).reshape(-1, 2, 3)


def distance_to_outline(box: Region, plane: Region, point: NDArray[np.float64]) -> float:
    """In voxels, within the slice. Infinite if the slice misses the box."""
    if not (box & plane).size:
        return np.inf
    beyond = np.maximum(np.subtract(box.start, 0.5) - point, point - np.subtract(box.stop, 0.5))
    return float(abs(beyond[np.not_equal(plane.shape, 1)].max(initial=-np.inf)))
