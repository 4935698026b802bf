"""The one tiled predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device, is_out_of_memory
from tomoloop.engine.tiling import MAX_WINDOW, Image, Load, Tiling
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region
from tomoloop.ops.orient import ORIENTATIONS, Orientation

CPU_TILE_BYTES = 900 * 2**20

Sink = Callable[[Region, Tensor], None]


@dataclass(frozen=True)
class Predictor:
    network: Callable[[Tensor, Region], Tensor]
    """From a batch of one window, to the output in a region of it."""
    memory: Load
    """The network's peak bytes, from the voxels that it reads and keeps."""
    tiling: Tiling
    device: Device
    finish: Callable[[Tensor, Orientation], Tensor]
    """From the network's output to values that can be averaged. It is told the orientation,
    since channels that hold vectors must turn with it."""
    tta: int = 1
    prepare: Callable[[Tensor], Tensor] | None = None
    """Applied to each window, for models that normalise by tile."""

    def run(self, image: Image, sink: Sink, label: str, region: Region | None = None) -> Job[None]:
        """Hand `sink` the result for `region`, or for all of the native grid, piece by piece."""
        region = region or Region.of(image.back.target)
        back, tiling = image.back, self.tiling
        zoom = np.divide(image.back.target, image.shape)
        pending, done = tiling.cores(image.shape, back.needed(region), self._load), 0
        yield Progress(label, 0)
        while pending:
            core = pending.pop(0)
            part = Region.between(*np.round([core.start * zoom, core.stop * zoom])) & region
            if not part.size:
                continue
            keep = back.needed(part)
            try:
                values = self._predict(image, tiling, core, keep)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if (smaller := tiling.smaller(core)) is None:
                    raise TomoloopError("Out of memory. Close other programs and retry.") from error
                tiling, rest = smaller, (core, *pending)
                pending = [c for old in rest for c in tiling.cores(image.shape, old, self._load)]
                yield Notice("Out of memory: going on with tiles of half the size.", warning=True)
                continue
            for slab in part.slabs():
                sink(slab, back.read(partial(_part_of, values, keep), slab))
            del values
            done += part.size
            yield Progress(label, done / region.size)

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

    def _load(self, window: Any, kept: Any) -> Any:
        budget = CPU_TILE_BYTES
        if self.device.handle.type == "cuda":
            budget = torch.cuda.mem_get_info(self.device.handle)[0] // 2
        turned_copies = 8 * (window + kept) * (self.tta > 1)
        return np.maximum((self.memory(window, kept) + turned_copies) / budget, window / MAX_WINDOW)

    @torch.no_grad()
    def _predict(self, image: Image, tiling: Tiling, core: Region, keep: Region) -> Tensor:
        window = tiling.window(image.shape, core, keep)
        x = tiling.read(image, window)
        x = (self.prepare(x) if self.prepare else x).to(self.device.handle)
        inside = keep & window
        total: Tensor | None = None
        for orientation in ORIENTATIONS[: self.tta]:
            turned = self.device.lay_out(orientation.apply(x)[None])
            with self.device.autocast(self.device.prediction_dtype):
                output = self.network(turned, orientation.move(inside.within(window), window.shape))
            output = orientation.undo(self.finish(output[0].float(), orientation))
            total = output if total is None else total.add_(output)
        assert total is not None
        total = total.div_(self.tta) if self.tta > 1 else total
        # Tiles that barely overlap can fall short of what resampling reads.
        return total if inside == keep else torch.from_numpy(inside.pad(total.cpu().numpy(), keep))


def _part_of(values: Tensor, whole: Region, part: Region) -> Tensor:
    return values[part.within(whole).index]
