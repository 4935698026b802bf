"""Where a denoiser's training and validation crops lie."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Voxels
from tomoloop.ops.orient import mirrored
from tomoloop.tasks.denoise.specimen import CELL

MAX_HELD_OUT = 16
ATTEMPTS = 50


@dataclass(eq=False)
class Recording:
    """One tomogram to learn from."""

    name: str
    data_set: object
    maps: Sequence[Voxels]
    """Normalised: two halves, a single map, or a raw map and its target."""
    specimen: NDArray[np.bool_]
    tilt_range: tuple[float, float] = (-90, 90)
    transfer: Any = None
    """From a crop's shape to the magnitude of the CTF, where that is corrected."""
    held_out: list[Region] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shape = as_shape(self.maps[0].shape)
        self.cells = np.argwhere(self.specimen)

    def read(self, region: Region) -> Tensor:
        """(maps, z, y, x). A volume that is smaller than the crop is mirrored."""
        inside = region & Region.of(self.shape)
        values = torch.stack([torch.as_tensor(one[inside.index]).float() for one in self.maps])
        return mirrored(values, inside, region)

    def move_to(self, device: torch.device) -> None:
        held: Any = [torch.tensor(one[...], device=device) for one in self.maps]
        self.maps = held


class CropSampler:
    """Each data set gets as many crops as any other, and so does each tomogram within one."""

    def __init__(self, recordings: Sequence[Recording], size: Shape, specimen: float) -> None:
        self.size, self.specimen = size, specimen
        self.data_sets = [
            [one for one in recordings if one.data_set == key]
            for key in dict.fromkeys(one.data_set for one in recordings)
        ]

    def draw(self, rng: np.random.Generator) -> tuple[Recording, Region]:
        data_set = self.data_sets[rng.integers(len(self.data_sets))]
        recording = data_set[rng.integers(len(data_set))]
        for attempt in itertools.count():
            centre = rng.uniform(0, recording.shape)
            if rng.random() < self.specimen and attempt < ATTEMPTS:
                cell = recording.cells[rng.integers(len(recording.cells))]
                centre = (cell + rng.random(3)) * CELL
            region = Region.around(centre, self.size).moved_into(recording.shape)
            if not any((region & held).size for held in recording.held_out):
                break
        return recording, region

    def hold_out(self, share: float, seed: int) -> list[tuple[Recording, Region]]:
        """Crops of which training never sees a voxel."""
        rng = np.random.default_rng(seed)
        offers = [
            [self._offers(one, share) for one in rng.permutation(np.array(data_set))]
            for data_set in self.data_sets
        ]
        chosen = _in_turn([_in_turn(data_set) for data_set in offers])[:MAX_HELD_OUT]
        for recording, region in chosen:
            recording.held_out.append(region)
        return chosen

    def hold_out_whole(self, share: float, seed: int) -> list[tuple[Recording, Region]]:
        """Crops of tomograms that training then never sees."""
        rng = np.random.default_rng(seed)
        everything = [one for data_set in self.data_sets for one in data_set]
        count = min(len(everything) - 1, int(np.ceil(share * len(everything))))
        held = [everything[index] for index in rng.permutation(len(everything))[:count]]
        rest = ([one for one in data_set if one not in held] for data_set in self.data_sets)
        self.data_sets = list(filter(None, rest))
        among = CropSampler(held, self.size, self.specimen)
        return [among.draw(rng) for _ in range(MAX_HELD_OUT if held else 0)]

    def _offers(self, recording: Recording, share: float) -> list[tuple[Recording, Region]]:
        """Well-filled ones first, and among them those at an edge, which cost training least."""
        _, rows, columns = np.floor_divide(recording.shape, self.size)
        if rows * columns < 4:
            return []
        offers = []
        # The last corner is never taken, so that training always has a place.
        for row, column in list(np.ndindex(rows, columns))[:-1]:
            y, x = row * self.size[1], column * self.size[2]
            pillar = Region.of((recording.shape[0], *self.size[1:]), (0, y, x)).coarsened(CELL)
            filled = recording.specimen[pillar.index].mean((1, 2)) + 1e-6
            z = round(np.average(np.arange(len(filled)), weights=filled) * CELL[0])
            region = Region.of(self.size, (z - self.size[0] // 2, y, x)).moved_into(recording.shape)
            at_edge = row in (0, rows - 1) or column in (0, columns - 1)
            offers.append((filled.mean(), at_edge, region))
        enough = max(filled for filled, *_ in offers) / 2
        offers.sort(key=lambda offer: (offer[0] < enough, not offer[1]))
        return [(recording, one) for *_, one in offers[: math.ceil(share * rows * columns)]]


def _in_turn(lists: Sequence[Sequence[Any]]) -> list[Any]:
    return [item for turn in itertools.zip_longest(*lists) for item in turn if item is not None]
