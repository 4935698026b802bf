"""Globular particles in a mask, with those that touch split apart."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from tomoloop.geometry import Region, Shape, Vector
from tomoloop.io.arrays import Voxels

# Two inscribed balls are separate particles if their centres lie at least this far apart,
# relative to the sum of their radii. Those of the lobes of one particle overlap more.
APART = 0.8
FLAT = 3  # slices

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Particles:
    centres: Floats
    """(z, y, x) in voxels."""
    voxels: Floats


def find_particles(
    mask: Voxels,
    coarse: Voxels,
    objects: Iterable[tuple[Region, Shape]],
    factor: Shape,
    cell: Vector,
    split: bool,
) -> Particles:
    """The `objects` are split in `coarse`, the mask binned by `factor` into cells of `cell` Å.
    Their centroids come from the mask itself."""
    centres, sizes = [np.empty((0, 3))], [np.empty(0)]
    for bounds, voxel in objects:
        around = bounds.grown(1) & Region.of(coarse.shape)
        pieces = ndimage.label(coarse[around.index])[0]
        body = pieces == pieces[tuple(np.subtract(voxel, around.start))]
        near = ndimage.maximum_filter(body, 3) & (body | (pieces == 0))
        fine = around.scaled(factor)
        voxels = np.argwhere(mask[fine.index])
        voxels = voxels[near[tuple((voxels // factor).T)]]
        owner = np.zeros(len(voxels), int)
        if split and body.sum() > 8 and len(peaks := _inscribed_balls(body, cell)) > 1:
            owner = KDTree((peaks + 0.5) * cell).query((voxels + 0.5) / factor * cell)[1]
        count = np.bincount(owner).clip(min=1)
        sums = np.stack([np.bincount(owner, axis) for axis in (voxels + fine.start).T], axis=1)
        centres.append(sums / count[:, None])
        sizes.append(count.astype(float))
    return Particles(np.concatenate(centres), np.concatenate(sizes))


def _inscribed_balls(body: NDArray[np.bool_], cell: Vector) -> NDArray[np.intp]:
    """Their centres."""
    slices = np.flatnonzero(body.any(axis=(1, 2)))
    if len(slices) <= FLAT:
        # Every ball in a disc is as small as that is thin, so circles split it instead.
        depth = np.zeros(body.shape)
        outline = np.pad(body.any(axis=0), 1)
        depth[slices[len(slices) // 2]] = ndimage.distance_transform_edt(outline, cell[1:])[
            1:-1, 1:-1
        ]
    else:
        depth = ndimage.distance_transform_edt(np.pad(body, 1), cell)[1:-1, 1:-1, 1:-1]
    peaks = np.argwhere((depth > 0) & (depth == ndimage.maximum_filter(depth, 3)))
    radii = depth[tuple(peaks.T)]
    # Among equally deep cells, the one nearest the middle goes first.
    order = np.lexsort((np.abs(peaks - peaks.mean(0)).sum(1), -radii))
    return peaks[order[keep_apart(peaks[order] * cell, APART * radii[order])]]


def keep_apart(points: NDArray[np.floating], radii: Floats) -> NDArray[np.bool_]:
    """Which balls to keep so that none overlap. Earlier ones win."""
    keep = np.ones(len(points), bool)
    if len(points) > 1:
        pairs = KDTree(points).query_pairs(2 * radii.max(), output_type="ndarray")
        gaps = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
        for first, second in sorted(pairs[gaps < radii[pairs].sum(1)].tolist()):
            keep[second] &= not keep[first]
    return keep
