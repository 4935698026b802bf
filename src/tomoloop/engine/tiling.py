"""Cutting a region into tiles that waste the least work on context."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tomoloop.geometry import Region, Shape, as_shape


def tiles(region: Region, size: Shape) -> list[Region]:
    axes = [range(a, b, n) for a, b, n in zip(region.start, region.stop, size, strict=True)]
    return [Region.of(size, start) & region for start in itertools.product(*axes)]


def best_tile(
    region: Region,
    multiple: Shape,
    window: Callable[[Region], Region],
    load: Callable[[Any, Any], Any],
) -> Shape:
    """The tile size that reads the fewest voxels in all, with a `load` (of a window's and a
    tile's voxels) of at most 1."""

    def options(axis: int) -> list[tuple[int, int, int]]:
        """Each sensible length of a tile, its longest window, and all its windows together."""
        length, step = region.shape[axis], multiple[axis]
        found = []
        for edge in {math.ceil(length / count / step) * step for count in range(1, 65)}:
            size = as_shape(edge if a == axis else region.shape[a] for a in range(3))
            lengths = [window(tile).shape[axis] for tile in tiles(region, size)]
            found.append((edge, max(lengths), sum(lengths)))
        return found

    if load(window(region).size, region.size) <= 1:
        return region.shape
    choices = np.array(list(itertools.product(*map(options, range(3)))))
    kept, read, total = choices.prod(1).T
    loads = load(read, kept)
    # With a context that alone outgrows the budget, tiny tiles would only waste time.
    fits = loads <= max(1, 2 * loads.min())
    return as_shape(choices[fits][total[fits].argmin(), :, 0])


def halves(region: Region) -> list[Region]:
    size = list(region.shape)
    size[int(np.argmax(size))] = math.ceil(max(size) / 2)
    return tiles(region, as_shape(size))
