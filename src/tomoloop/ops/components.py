"""The connected objects of a mask, in memory that follows a slab and not the volume."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tomoloop.events import Job, Progress
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Voxels

SLAB_VOXELS = 2**23


class Survey:
    """Labels a mask slab by slab. Voxels connect through their faces.

    A slab's pieces count from 1, after its background. All slabs' then follow each other.
    """

    def __init__(self, mask: Voxels, slab_voxels: int = SLAB_VOXELS) -> None:
        self.mask, self.slabs = mask, Region.of(mask.shape).slabs(slab_voxels)
        self.offsets, self._links = [0], [np.empty((2, 0), int)]

    def __iter__(self) -> Iterator[tuple[Region, NDArray[np.int32], int]]:
        """Each slab, its pieces and their number."""
        above = None
        for slab in self.slabs:
            pieces, count = ndimage.label(self.mask[slab.index])
            if above is not None:
                touching = (above > 0) & (pieces[0] > 0)
                pairs = np.stack([above[touching], pieces[0][touching]])
                self._links.append(np.unique(pairs, axis=1) + np.c_[self.offsets[-2:]])
            above = pieces[-1].copy()
            self.offsets.append(self.offsets[-1] + count + 1)
            yield slab, pieces, count

    def objects(self) -> NDArray[np.int32]:
        """After iterating: the object that each piece belongs to."""
        pairs = np.concatenate(self._links, axis=1)
        graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (self.offsets[-1],) * 2)
        return np.asarray(connected_components(graph, directed=False)[1])


def without_small_objects(
    mask: Voxels, smallest: int, slab_voxels: int = SLAB_VOXELS
) -> Iterator[tuple[Region, NDArray[np.bool_] | None]]:
    """Each slab with None while objects are measured, then each with its objects of at least
    `smallest` voxels."""
    survey, sizes = Survey(mask, slab_voxels), []
    if smallest <= 1:
        yield from ((slab, mask[slab.index]) for slab in survey.slabs)
        return
    for slab, pieces, count in survey:
        sizes.append(np.bincount(pieces[pieces > 0], minlength=count + 1))
        yield slab, None
    objects = survey.objects()
    large = np.bincount(objects, np.concatenate(sizes))[objects] >= smallest
    for slab, offset in zip(survey.slabs, survey.offsets, strict=False):
        yield slab, large[offset:][ndimage.label(mask[slab.index])[0]]


def find_objects(
    mask: Voxels, label: str, slab_voxels: int = SLAB_VOXELS
) -> Job[list[tuple[Region, Shape]]]:
    """Each object's bounds, and one of its voxels."""
    survey, found = Survey(mask, slab_voxels), {}
    for slab, pieces, _ in survey:
        for number, box in enumerate(ndimage.find_objects(pieces), 1):
            bounds = Region.of(pieces[box].shape, np.add([s.start for s in box], slab.start))
            voxel = np.argwhere(pieces[box][:1] == number)[0] + bounds.start
            found[survey.offsets[-2] + number] = bounds, as_shape(voxel)
        yield Progress(label, slab.stop[0] / mask.shape[0])
    objects, whole = survey.objects(), dict[int, tuple[Region, Shape]]()
    for piece, (bounds, voxel) in found.items():
        so_far, voxel = whole.get(objects[piece], (bounds, voxel))
        whole[objects[piece]] = so_far | bounds, voxel
    return list(whole.values())
