"""The one tiled predictor. Each tile sees all the context that can affect it, so none shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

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

CPU_TILE_BYTES = 700 * 2**20
MAX_WINDOW = 2**27  # voxels, which keeps every tensor under 2^31 elements

Sink = Callable[[Region, Tensor], None]


class TiledNetwork(Protocol):
    @property
    def multiple(self) -> Shape:
        """Its input's size must be a multiple of this, and so must a shift that it ignores."""

    @property
    def bytes_per_voxel(self) -> float: ...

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
            tile = best_tile(on_grid, multiple, lambda r: self._window(r, image), self._budget())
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

    def _budget(self) -> int:
        memory = CPU_TILE_BYTES
        if self.device.handle.type == "cuda":
            memory = torch.cuda.mem_get_info(self.device.handle)[0] // 2
        return min(MAX_WINDOW, int(memory / self.network.bytes_per_voxel))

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
        return context.aligned(multiple) & padded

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
    """Windows start inside the volume, but may end beyond it."""
    inside = window & Region.of(image.shape)
    overhang = np.subtract(window.stop, inside.stop)
    if not overhang.any():
        return image.read(window)
    source = Region.between(np.clip(inside.stop - overhang - 1, 0, inside.start), inside.stop)
    padded = Region(source.start, window.stop)
    values = source.pad(image.read(source).numpy(), padded)
    return torch.from_numpy(values[window.within(padded).index])
