"""The one tiled predictor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device, is_out_of_memory
from tomoloop.engine.tiling import MAX_WINDOW, Image, Load, Tiling
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress, run
from tomoloop.geometry import Region
from tomoloop.ops.orient import ORIENTATIONS, Orientation

CPU_TILE_BYTES = 900 * 2**20

Sink = Callable[[Region, Tensor], None]


@dataclass(frozen=True, eq=False)
class _Tile:
    core: Region
    part: Region
    """What it fills on the native grid."""
    keep: Region
    """What resampling reads for that."""
    window: Region

    @property
    def inside(self) -> Region:
        """Tiles that barely overlap can fall short of what resampling reads."""
        return self.keep & self.window


@dataclass(frozen=True)
class Predictor:
    network: Callable[[Tensor, Region], Tensor]
    """From a batch of windows, to the output in a region of them."""
    memory: Load
    """The network's peak bytes, from the voxels that it reads and keeps."""
    tiling: Tiling
    device: Device
    finish: Callable[[Tensor, Orientation], Tensor]
    """From the network's output to values that can be averaged. It is told the orientation,
    since channels that hold vectors must turn with it."""
    orientations: Sequence[Orientation] = ORIENTATIONS[:1]
    """The result is the average over these."""
    prepare: Callable[[Tensor], Tensor] | None = None
    """Applied to each window, for models that normalise by tile."""
    batch: int = 1
    """The most windows of one size to run at once."""

    def run(self, image: Image, sink: Sink, label: str, region: Region | None = None) -> Job[None]:
        """Hand `sink` the result for `region`, or for all of the native grid, piece by piece."""
        region = region or Region.of(image.back.target)
        tiling, batch, done = self.tiling, self.batch, 0
        pending = self._tiles(image, tiling, region, [image.back.needed(region)])
        yield Progress(label, 0)
        while pending:
            alike = (tile for tile in pending if tile.window.shape == pending[0].window.shape)
            group = list(islice(alike, batch))
            try:
                results = self._predict(image, tiling, group)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(group) > 1:
                    batch = len(group) // 2
                    yield Notice(f"Out of memory: going on with batches of {batch}.", warning=True)
                    continue
                if (smaller := tiling.smaller(group[0].core)) is None:
                    raise TomoloopError("Out of memory. Close other programs and retry.") from error
                tiling = smaller
                pending = self._tiles(image, tiling, region, [tile.core for tile in pending])
                yield Notice("Out of memory: going on with tiles of half the size.", warning=True)
                continue
            for tile in group:
                read = partial(_part_of, results.pop(0), tile.keep)
                for slab in tile.part.slabs():
                    sink(slab, image.back.read(read, slab))
                del read
                pending.remove(tile)
                done += tile.part.size
            yield Progress(label, done / region.size)

    def _tiles(
        self, image: Image, tiling: Tiling, region: Region, areas: Sequence[Region]
    ) -> list[_Tile]:
        zoom, tiles = np.divide(image.back.target, image.shape), []
        for core in (c for area in areas for c in tiling.cores(image.shape, area, self._load)):
            part = Region.between(*np.round([core.start * zoom, core.stop * zoom])) & region
            if part.size:
                keep = image.back.needed(part)
                tiles.append(_Tile(core, part, keep, tiling.window(image.shape, core, keep)))
        return tiles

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

    def at_once(self, image: Image, region: Region) -> Tensor:
        """The same, without reporting progress."""
        return run(self.region(image, region, ""), lambda event: None)

    def _load(self, window: Any, kept: Any) -> Any:
        budget = CPU_TILE_BYTES
        if self.device.handle.type == "cuda":
            budget = self.device.free_memory() // 2
        turned_copies = 8 * (window + kept) * (len(self.orientations) > 1)
        one = np.maximum((self.memory(window, kept) + turned_copies) / budget, window / MAX_WINDOW)
        return self.batch * one

    @torch.no_grad()
    def _predict(self, image: Image, tiling: Tiling, tiles: Sequence[_Tile]) -> list[Tensor]:
        windows = [tiling.read(image, tile.window) for tile in tiles]
        windows = list(map(self.prepare, windows)) if self.prepare else windows
        x = (torch.stack(windows) if len(tiles) > 1 else windows[0][None]).to(self.device.handle)
        del windows
        wanted = [tile.inside.within(tile.window) for tile in tiles]
        hull = Region.between(
            np.min([r.start for r in wanted], 0), np.max([r.stop for r in wanted], 0)
        )
        total: Tensor | None = None
        for orientation in self.orientations:
            turned = self.device.lay_out(orientation.apply(x))
            with self.device.autocast(self.device.prediction_dtype):
                output = self.network(turned, orientation.move(hull, tiles[0].window.shape))
            output = orientation.undo(self.finish(output.float(), orientation))
            total = output if total is None else total.add_(output)
        assert total is not None
        total = total.div_(len(self.orientations)) if len(self.orientations) > 1 else total
        results = [_part_of(one, hull, part) for one, part in zip(total, wanted, strict=True)]
        return [
            one
            if tile.inside == tile.keep
            else torch.from_numpy(tile.inside.pad(one.cpu().numpy(), tile.keep))
            for one, tile in zip(results, tiles, strict=True)
        ]


def _part_of(values: Tensor, whole: Region, part: Region) -> Tensor:
    return values[part.within(whole).index]
