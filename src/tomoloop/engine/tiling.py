"""Where tiles lie, and what each of them is shown."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.ops.resample import Resampler

MAX_WINDOW = 2**27  # voxels, which keeps our networks' tensors under 2^31 elements

# From the voxels that a tile reads and keeps, to the share of the memory that it takes.
Load = Callable[[Any, Any], Any]


class Image(Protocol):
    """A volume as the network wants it, made on demand."""

    @property
    def shape(self) -> Shape: ...

    @property
    def back(self) -> Resampler:
        """From `shape` to the native grid, where results belong."""

    def read(self, region: Region) -> Tensor: ...


class Tiling(Protocol):
    def cores(self, shape: Shape, region: Region, load: Load) -> list[Region]:
        """Tiles that cover `region` of a volume of `shape` and do not overlap."""

    def window(self, shape: Shape, core: Region, keep: Region) -> Region:
        """The input for a tile. Resampling makes what is kept of it a little larger."""

    def read(self, image: Image, window: Region) -> Tensor: ...

    def smaller(self, core: Region) -> "Tiling | None":
        """What to try after `core` did not fit in memory."""


@dataclass(frozen=True)
class ExactTiling:
    """Each tile sees all the context that can affect it, so that none shows."""

    multiple: Shape
    context: Callable[[Region], Region]
    smallest: Shape = (1, 1, 1)
    """Smaller volumes are mirrored up to this size."""
    tile: Shape | None = None
    reach: Shape | None = None
    """A limit on the context. It makes previews quick, at the price of faint seams."""

    def cores(self, shape: Shape, region: Region, load: Load) -> list[Region]:
        def window(core: Region) -> Region:
            return self.window(shape, core, core)

        size = self.tile or best_tile(region, self.multiple, window, load)
        if self.tile and math.prod(np.minimum(size, region.shape).tolist()) > MAX_WINDOW // 2:
            size = as_shape(np.minimum(size, 384))
        return region.tiles(size)

    def window(self, shape: Shape, core: Region, keep: Region) -> Region:
        """Windows lie on one grid for the whole volume, so strided layers see the same cells."""
        padded = Region.of(as_shape(np.maximum(shape, self.smallest))).aligned(self.multiple)
        context = self.context(keep.aligned(self.multiple))
        if self.reach:
            # At a face of the volume, the window reaches further in instead.
            size = np.maximum(keep.grown(self.reach).shape, self.smallest)
            start = np.clip(keep.grown(self.reach).start, 0, np.maximum(0, padded.stop - size))
            context &= Region.of(as_shape(size), start)
        return context.aligned(self.multiple) & padded

    def read(self, image: Image, window: Region) -> Tensor:
        return read_padded(image, window, window)

    def smaller(self, core: Region) -> "ExactTiling | None":
        return replace(self, tile=_halved(core.shape)) if max(core.shape) > 16 else None


@dataclass(frozen=True)
class OverlapTiling:
    """easymode's: the volume is mirrored out, and tiles of one size discard their faces.

    Networks with group norm depend on the tile, so they need the tiles that they were made for.
    """

    tile: Shape = (160, 256, 256)
    overlap: int = 32
    shrinks: bool = True
    """Whether a small volume gets a small tile, as in segmenting but not in denoising."""

    MULTIPLE, PADDING = (32, 32, 32), 16

    def _layout(self, shape: Shape) -> tuple[Region, Any, Any]:
        """The mirrored volume, the size of a window and what is discarded at its faces."""
        padded = Region.of(shape).grown(self.PADDING)
        tile = np.array(Region.of(self.tile).aligned(self.MULTIPLE).shape)
        if self.shrinks:
            size = -(-np.array(padded.shape) // self.MULTIPLE) * self.MULTIPLE
            padded, tile = Region.of(as_shape(size), -((size - shape) // 2)), np.minimum(tile, size)
        overlap = np.where(2 * self.overlap < tile, self.overlap, tile // 4)
        return padded, tile, overlap * ((tile < padded.shape) | (not self.shrinks))

    def cores(self, shape: Shape, region: Region, load: Load) -> list[Region]:
        padded, tile, overlap = self._layout(shape)
        return [
            part
            for core in padded.tiles(as_shape(tile - 2 * overlap))
            if (part := core & region).size
        ]

    def window(self, shape: Shape, core: Region, keep: Region) -> Region:
        padded, tile, overlap = self._layout(shape)
        stride = tile - 2 * overlap
        return Region.of(
            tile, padded.start + np.subtract(core.start, padded.start) // stride * stride - overlap
        )

    def read(self, image: Image, window: Region) -> Tensor:
        return read_padded(image, window, self._layout(image.shape)[0])

    def smaller(self, core: Region) -> "OverlapTiling | None":
        return replace(self, tile=_halved(self.tile)) if max(self.tile) > 96 else None


def read_padded(image: Image, window: Region, mirrored: Region) -> Tensor:
    """Beyond the volume a window is mirrored as far as `mirrored` reaches, and then zero."""
    filled, sources = window & mirrored, []
    for length, first, last in zip(image.shape, filled.start, filled.stop, strict=True):
        before = max(0, -first)
        folded = np.pad(np.arange(length), (before, max(0, last - length)), "reflect")
        sources.append(folded[first + before : last + before])
    needed = Region.between((s.min() for s in sources), (s.max() + 1 for s in sources))
    # One array holds what is read as well as the window, so that nothing is copied whole.
    outer = window | needed
    values: Tensor | None = None
    for slab in needed.slabs(2**23) if image.shape == image.back.target else [needed]:
        part = image.read(slab)
        values = part.new_zeros(len(part), *outer.shape) if values is None else values
        values[slab.within(outer).index] = part
    assert values is not None
    for axis, source in enumerate(sources):
        target = np.arange(filled.start[axis], filled.stop[axis])
        to, of = (
            torch.from_numpy(i[source != target] - outer.start[axis]) for i in (target, source)
        )
        values.index_copy_(axis + 1, to, values.index_select(axis + 1, of))
    return values[window.within(outer).index]


def _halved(size: Shape) -> Shape:
    longest = int(np.argmax(size))
    return as_shape(math.ceil(n / 2) if axis == longest else n for axis, n in enumerate(size))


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
            lengths = [window(tile).shape[axis] for tile in region.tiles(size)]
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
