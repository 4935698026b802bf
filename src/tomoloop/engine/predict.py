"""The one tiled predictor. Each tile sees all the context that can affect it, so none shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device, is_out_of_memory
from tomoloop.engine.tiling import best_tile, halves, tiles
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.ops.orient import ORIENTATIONS, Orientation
from tomoloop.ops.resample import Resampler

CPU_TILE_BYTES = 900 * 2**20
MAX_WINDOW = 2**27  # voxels, which keeps every tensor under 2^31 elements

Sink = Callable[[Region, Tensor], None]


class TiledNetwork(Protocol):
    @property
    def multiple(self) -> Shape:
        """Its input's size must be a multiple of this, and so must a shift that it ignores."""

    def memory(self, window: Any, kept: Any) -> Any:
        """Peak bytes for these numbers of voxels, or for arrays of them."""

    def context(self, region: Region) -> Region: ...

    def __call__(self, x: Tensor, keep: Region) -> Tensor: ...


class Image(Protocol):
    """A volume as the network wants it, made on demand."""

    @property
    def shape(self) -> Shape: ...

    @property
    def native_shape(self) -> Shape:
        """The grid that results belong on."""

    def read(self, region: Region) -> Tensor: ...


@dataclass(frozen=True)
class Predictor:
    network: TiledNetwork
    device: Device
    finish: Callable[[Tensor, Orientation], Tensor]
    """From the network's output to values that can be averaged. It is told the orientation,
    since channels that hold vectors must turn with it."""
    tta: int = 1
    smallest: Shape = (1, 1, 1)
    """Smaller volumes are mirrored up to this size."""
    reach: Shape | None = None
    """A limit on the context. It makes previews quick, at the price of faint seams."""

    def run(
        self,
        image: Image,
        sink: Sink,
        label: str,
        region: Region | None = None,
        tile: Shape | None = None,
    ) -> Job[None]:
        """Hand `sink` the result for `region`, or for all of the native grid, piece by piece."""
        region = region or Region.of(image.native_shape)
        back = Resampler(image.shape, image.native_shape)
        zoom = np.divide(image.native_shape, image.shape)
        if tile is None:
            on_grid, multiple = back.needed(region), self.network.multiple
            tile = best_tile(on_grid, multiple, lambda r: self._window(r, image), self._load)
        pending, done = tiles(region, as_shape(np.ceil(np.round(tile * zoom, 6)))), 0
        yield Progress(label, 0)
        while pending:
            part = pending.pop(0)
            core = back.needed(part)
            if self._window(core, image).size > MAX_WINDOW and max(core.shape) > 64:
                pending[:0] = halves(part)
                continue
            try:
                values = self._predict(image, core)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if max(core.shape) <= 16:
                    raise TomoloopError("Out of memory. Close other programs and retry.") from error
                pending = [half for rest in (part, *pending) for half in halves(rest)]
                yield Notice("Out of memory: going on with tiles of half the size.", warning=True)
                continue
            for slab in part.slabs():
                sink(slab, back.read(lambda r, v=values, c=core: v[r.within(c).index], slab))  # type: ignore[misc]
            del values
            done += part.size
            yield Progress(label, done / region.size)

    def _load(self, window: Any, kept: Any) -> Any:
        """The share of the memory budget that a tile takes."""
        budget = CPU_TILE_BYTES
        if self.device.handle.type == "cuda":
            budget = torch.cuda.mem_get_info(self.device.handle)[0] // 2
        turned_copies = 8 * (window + kept) * (self.tta > 1)
        return np.maximum(
            (self.network.memory(window, kept) + turned_copies) / budget, window / MAX_WINDOW
        )

    def _window(self, core: Region, image: Image) -> Region:
        """Windows lie on one grid for the whole volume, so strided layers see the same cells."""
        multiple = self.network.multiple
        padded = Region.of(as_shape(np.maximum(image.shape, self.smallest))).aligned(multiple)
        context = self.network.context(core.aligned(multiple))
        if self.reach:
            # At a face of the volume, the window reaches further in instead.
            size = np.maximum(core.grown(self.reach).shape, self.smallest)
            start = np.clip(core.grown(self.reach).start, 0, np.maximum(0, padded.stop - size))
            context &= Region.of(as_shape(size), start)
        window = context.aligned(multiple) & padded
        # It must hold whatever is mirrored into its part beyond the volume.
        mirrored = np.clip(np.multiply(image.shape, 2) - window.stop - 1, 0, window.start)
        return Region.between(mirrored, window.stop).aligned(multiple)

    def region(self, image: Image, region: Region, label: str) -> Job[Tensor]:
        """The result for one region, in memory."""
        slabs: list[tuple[Region, Tensor]] = []
        yield from self.run(
            image, lambda part, values: slabs.append((part, values.cpu())), label, region
        )
        result = torch.empty(len(slabs[0][1]), *region.shape)
        for part, values in slabs:
            result[part.within(region).index] = values
        return result

    @torch.inference_mode()
    def _predict(self, image: Image, core: Region) -> Tensor:
        window = self._window(core, image)
        x = read_mirrored(image, window).to(self.device.handle)
        keep = core.within(window)
        total: Tensor | None = None
        for orientation in ORIENTATIONS[: self.tta]:
            turned = self.device.lay_out(orientation.apply(x)[None])
            with self.device.autocast(self.device.prediction_dtype):
                output = self.network(turned, orientation.move(keep, window.shape))[0]
            output = orientation.undo(self.finish(output.float(), orientation))
            total = output if total is None else total.add_(output)
        assert total is not None
        return total.div_(self.tta) if self.tta > 1 else total


def read_mirrored(image: Image, window: Region) -> Tensor:
    """Windows start inside the volume, but may end beyond it. Slabs keep the copies small."""
    inside = window & Region.of(image.shape)
    values: Tensor | None = None
    for slab in inside.slabs(2**23) if image.shape == image.native_shape else [inside]:
        part = image.read(slab)
        values = part.new_empty(len(part), *window.shape) if values is None else values
        values[slab.within(window).index] = part
    assert values is not None
    for axis, (known, wanted) in enumerate(zip(inside.shape, window.shape, strict=True), 1):
        mirror = torch.from_numpy(np.pad(np.arange(known), (0, wanted - known), "reflect")[known:])
        values.narrow(axis, known, wanted - known).copy_(values.index_select(axis, mirror))
    return values
