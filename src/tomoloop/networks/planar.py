"""Any 2D network as a network of volumes, which sees each slice with its neighbours."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from tomoloop.geometry import Region


class Planar(nn.Module):
    """The core takes volumes of one slice, whose channels are those of `slices` slices."""

    def __init__(self, core: Any, slices: int) -> None:
        super().__init__()
        self.core, self.reach, self.multiple = core, slices // 2, core.multiple

    @property
    def encoders(self) -> nn.Module:
        return self.core.encoders

    @property
    def head(self) -> nn.Module:
        return self.core.head

    def forward(self, x: Tensor, keep: Region | None = None) -> Tensor:
        if keep is None:
            return _as_volumes(self.core(self._stacks(x, range(x.shape[2]))), len(x))
        stacks = self._stacks(x, range(keep.start[0], keep.stop[0]))
        within = Region((0, *keep.start[1:]), (1, *keep.stop[1:]))
        return _as_volumes(self.core(stacks, within), len(x))

    def embed(self, x: Tensor) -> Tensor:
        return _as_volumes(self.core.embed(self._stacks(x, range(x.shape[2]))), len(x))

    def context(self, region: Region) -> Region:
        context: Region = self.core.context(region)
        return context.grown((self.reach, 0, 0))

    def memory(self, window: Any, kept: Any) -> Any:
        return self.core.memory(window, kept) + 8 * (2 * self.reach + 1) * window

    def _stacks(self, x: Tensor, wanted: range) -> Tensor:
        """(batch x slices, neighbours x channels, 1, y, x). At its faces a volume is mirrored."""
        mirrored = np.pad(np.arange(x.shape[2]), self.reach, "reflect")
        neighbours = mirrored[np.add.outer(wanted, np.arange(2 * self.reach + 1))]
        picked = x[:, :, neighbours].permute(0, 2, 4, 5, 3, 1)
        return picked.reshape(-1, 1, *x.shape[3:], picked.shape[4] * x.shape[1]).movedim(-1, 1)


def _as_volumes(slices: Tensor, batch: int) -> Tensor:
    return slices[:, :, 0].unflatten(0, (batch, -1)).transpose(1, 2)
