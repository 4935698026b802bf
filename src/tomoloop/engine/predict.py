"""The one tiled predictor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import STREAMS, Device, is_out_of_memory
from tomoloop.engine.threads import together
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
    """From a batch of windows on any of the devices, to the output in a region of them."""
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
    parts: int = 1
    """The fewest tiles to cut a volume into, so that several devices can share it."""

    def run(self, image: Image, sink: Sink, label: str, region: Region | None = None) -> Job[None]:
        """Hand `sink` the result for `region`, or for all of the native grid, piece by piece.

        On GPUs, several threads call it.
        """
        region = region or Region.of(image.back.target)
        tiling, batch = self.tiling, self.batch
        pending = self._tiles(image, tiling, region, [image.back.needed(region)])

        def complete(group: list[_Tile]) -> Job[None]:
            with self.device.lane() as device:
                results = self._predict(image, tiling, group, device)
                for tile in group:
                    read = partial(_part_of, results.pop(0), tile.keep)
                    for slab in tile.part.slabs():
                        sink(slab, image.back.read(read, slab))
                    del read
                    pending.remove(tile)
            yield Progress(label, 1 - sum(tile.part.size for tile in list(pending)) / region.size)

        yield Progress(label, 0)
        while groups := _alike(pending, batch):
            try:
                yield from together(list(map(complete, groups)), self.device.lanes)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                largest = max((tile.core for tile in pending), key=lambda core: core.size)
                if batch := max(map(len, groups)) // 2:
                    change = f"batches of {batch}"
                elif smaller := tiling.smaller(largest):
                    tiling, batch, change = smaller, 1, "tiles of half the size"
                    pending = self._tiles(image, tiling, region, [tile.core for tile in pending])
                else:
                    raise TomoloopError("Out of memory. Close other programs and retry.") from error
                yield Notice(f"Out of memory: going on with {change}.", warning=True)

    def _tiles(
        self, image: Image, tiling: Tiling, region: Region, areas: Sequence[Region]
    ) -> list[_Tile]:
        load = self._load(image.back.needed(region).size)
        zoom, tiles = np.divide(image.back.target, image.shape), []
        for core in (c for area in areas for c in tiling.cores(image.shape, area, load)):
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
        return run(self.region(image, region, ""))

    def _load(self, voxels: int) -> Load:
        budget = CPU_TILE_BYTES
        if self.device.handle.type == "cuda":
            budget = self.device.free_memory() // (2 * STREAMS)

        def load(window: Any, kept: Any) -> Any:
            turned_copies = 8 * (window + kept) * (len(self.orientations) > 1)
            memory = (self.memory(window, kept) + turned_copies) / budget
            # Tiles are rounded up, so a half is a little more than half.
            share = kept / voxels * (self.parts - 0.5)
            return np.maximum(self.batch * np.maximum(memory, window / MAX_WINDOW), share)

        return load

    @torch.no_grad()
    def _predict(
        self, image: Image, tiling: Tiling, tiles: Sequence[_Tile], device: Device
    ) -> list[Tensor]:
        windows = [tiling.read(image, tile.window) for tile in tiles]
        windows = list(map(self.prepare, windows)) if self.prepare else windows
        x = device.upload(torch.stack(windows) if len(tiles) > 1 else windows[0][None])
        del windows
        wanted = [tile.inside.within(tile.window) for tile in tiles]
        hull = reduce(or_, wanted)
        total: Tensor | None = None
        for orientation in self.orientations:
            turned = device.lay_out(orientation.apply(x))
            with device.autocast(device.prediction_dtype):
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


def _alike(tiles: Sequence[_Tile], most: int) -> list[list[_Tile]]:
    """Groups whose windows have one size."""
    by_shape: dict[object, list[_Tile]] = {}
    for tile in tiles:
        by_shape.setdefault(tile.window.shape, []).append(tile)
    return [same[n : n + most] for same in by_shape.values() for n in range(0, len(same), most)]


def _part_of(values: Tensor, whole: Region, part: Region) -> Tensor:
    return values[part.within(whole).index]
