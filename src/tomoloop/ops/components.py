"""Removing small objects from a mask, in memory that follows a slab and not the volume."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tomoloop.geometry import Region
from tomoloop.io.arrays import Voxels

SLAB_VOXELS = 2**23


def without_small_objects(
    mask: Voxels, smallest: int, slab_voxels: int = SLAB_VOXELS
) -> Iterator[tuple[Region, NDArray[np.bool_] | None]]:
    """Each slab with None while objects are measured, then each with its objects of at least
    `smallest` voxels. Voxels connect through their faces."""
    slabs = Region.of(mask.shape).slabs(slab_voxels)
    if smallest <= 1:
        yield from ((slab, mask[slab.index]) for slab in slabs)
        return
    sizes, offsets, links = [], [0], [np.empty((2, 0), int)]
    above = None
    for slab in slabs:
        pieces, count = ndimage.label(mask[slab.index])
        sizes.append(np.bincount(pieces[pieces > 0], minlength=count + 1))
        if above is not None:
            touching = (above > 0) & (pieces[0] > 0)
            links.append(
                np.stack([above[touching] + offsets[-2], pieces[0][touching] + offsets[-1]])
            )
        above = pieces[-1].copy()
        offsets.append(offsets[-1] + count + 1)
        yield slab, None
    pairs = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (offsets[-1],) * 2)
    objects = connected_components(graph, directed=False)[1]
    large = np.bincount(objects, np.concatenate(sizes))[objects] >= smallest
    for slab, offset in zip(slabs, offsets, strict=False):
        yield slab, large[offset:][ndimage.label(mask[slab.index])[0]]
