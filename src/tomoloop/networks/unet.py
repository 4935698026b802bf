"""Our U-Net. It never works at full resolution, and holds no statistic of its input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.networks.layers import ACTIVATIONS, CellGroupNorm, NormedConv
from tomoloop.settings.networks import Level, UNetSpec


class Block(NormedConv):
    """Convolution, norm and activation. Unless it changes the grid, it adds its input."""

    def __init__(
        self,
        spec: UNetSpec,
        channels: int,
        width: int,
        kernel: Shape,
        stride: Shape | None = None,
        first: bool = False,
    ) -> None:
        padding = as_shape(np.subtract(kernel, stride or 1) // 2)
        # On the first layer, a norm of each cell would discard the intensity.
        plain = first and spec.norm == "group"
        conv = nn.Conv3d(channels, width, kernel, stride or 1, padding, bias=plain)
        norm = nn.BatchNorm3d if spec.norm == "batch" else CellGroupNorm
        super().__init__(conv, nn.Identity() if plain else norm(width))
        self.activation, self.residual = ACTIVATIONS[spec.activation](), stride is None

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        result: Tensor = self.activation(y.add_(x) if self.residual else y)
        return result

    def fold(self) -> None:
        super().fold()
        if self.residual and isinstance(self.norm, nn.Identity):
            # Adding the input is the same as adding one to the kernel's middle.
            middle = self.conv.weight[(..., *(k // 2 for k in self.conv.kernel_size))]
            middle.diagonal().add_(1)
            self.residual = False


class UNet(nn.Module):
    """Returns logits. The head predicts every voxel of a cell, so edges stay one voxel sharp."""

    def __init__(self, spec: UNetSpec, initial_logit: float = 0.0) -> None:
        super().__init__()
        self.levels, self.deepest_width = spec.levels, spec.levels[-1].width
        self.multiple = as_shape(np.prod([level.stride for level in spec.levels], axis=0))
        self.encoders, self.ups, self.decoders = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        channels = spec.in_channels * (spec.slices or 1)
        for number, level in enumerate(spec.levels):
            entry = Block(
                spec, channels, level.width, _entry_kernel(level, number), level.stride, not number
            )
            self.encoders.append(nn.Sequential(entry, *_blocks(spec, level, level.encoder_blocks)))
            self.decoders.append(nn.Sequential(*_blocks(spec, level, level.decoder_blocks)))
            if number:
                self.ups.append(
                    nn.ConvTranspose3d(level.width, channels, level.stride, level.stride)
                )
            channels = level.width
        first = spec.levels[0]
        self.head = nn.Conv3d(first.width, spec.out_channels * math.prod(first.stride), 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, initial_logit)

    def memory(self, window: Any, kept: Any) -> Any:
        """Roughly the peak bytes of a prediction, from the voxels that it reads and keeps."""
        width, cell = self.levels[0].width, math.prod(self.levels[0].stride)
        deep = self.levels[0].encoder_blocks > 0
        encoding = window * (1 + (3.5 if deep else 2) * width / cell)
        decoding = window + kept * (3.5 * width + 2 * self.head.out_channels) / cell
        return 4 * np.maximum(encoding, decoding)

    def forward(self, x: Tensor, keep: Region | None = None) -> Tensor:
        """Logits for the region `keep` of the input. The decoder skips what that does not need."""
        count = len(self.levels)
        of_skip, of_upsampled = self._crops(x.shape[2:], keep) if keep else ([None] * count,) * 2
        skips = []
        for encoder, crop in zip(self.encoders, of_skip, strict=True):
            x = encoder(x)
            skips.append(_crop(x, crop))
        x = self.decoders[-1](skips.pop())
        for number in reversed(range(count - 1)):
            x = _add(self.ups[number](x), of_upsampled[number + 1], skips.pop())
            x = self.decoders[number](x)
        x = self.head(x)
        x = _unfold(x, self.levels[0].stride)
        return x if keep is None else x[of_upsampled[0]]

    def _crops(self, shape: Sequence[int], keep: Region) -> tuple[list[Any], list[Any]]:
        """For each level, what to take of its skip, and of its output on the next finer grid."""
        of_skip, of_upsampled, grid, finer = [], [], Region.of(shape), keep
        for level, need in zip(self.levels, self._needs(keep), strict=True):
            grid = grid.coarsened(level.stride)
            need &= grid
            of_skip.append(None if need == grid else need.index)
            of_upsampled.append(finer.within(need.scaled(level.stride)).index)
            finer = need
        return of_skip, of_upsampled

    def drop_decoder(self) -> None:
        """For a network that only embeds."""
        del self.ups, self.decoders, self.head

    def embed(self, x: Tensor) -> Tensor:
        """The deepest features, one vector for each cell of `multiple` voxels."""
        for encoder in self.encoders:
            x = encoder(x)
        return x

    def context(self, region: Region) -> Region:
        """All the input that the output in `region` depends on."""
        region = self._needs(region)[-1]
        for number, level in reversed(list(enumerate(self.levels))):
            overhang = np.subtract(_entry_kernel(level, number), level.stride) // 2
            region = region.grown(_reach(level, level.encoder_blocks))
            region = region.scaled(level.stride).grown(overhang)
        return region

    def _needs(self, region: Region) -> list[Region]:
        """For each level, the cells that its decoder must start from."""
        needs = []
        for level in self.levels:
            region = region.coarsened(level.stride).grown(_reach(level, level.decoder_blocks))
            needs.append(region)
        return needs


def _entry_kernel(level: Level, number: int) -> Shape:
    """The first level's cells overlap, to see fine detail across their borders."""
    if number:
        return level.stride
    return as_shape(np.add(level.stride, level.kernel) - 1)


def _blocks(spec: UNetSpec, level: Level, count: int) -> list[Block]:
    return [Block(spec, level.width, level.width, level.kernel) for _ in range(count)]


def _reach(level: Level, blocks: int) -> Shape:
    return as_shape(blocks * (k // 2) for k in level.kernel)


def _crop(x: Tensor, index: Any) -> Tensor:
    """A copy, so that the rest can be freed."""
    return x if index is None or x[index].shape == x.shape else x[index].clone()


def _add(upsampled: Tensor, index: Any, skip: Tensor) -> Tensor:
    """In place, and into the skip unless a gradient needs that."""
    part = upsampled if index is None else upsampled[index]
    return part.add_(skip) if torch.is_grad_enabled() else skip.add_(part)


def _unfold(cells: Tensor, stride: Shape) -> Tensor:
    """Spread each cell's channels over its voxels."""
    batch, _, *grid = cells.shape
    voxels = cells.reshape(batch, -1, *stride, *grid).permute(0, 1, 5, 2, 6, 3, 7, 4)
    *outer, inner = voxels.stride()
    if (stride[2], inner) == (2, 1) and not (voxels.requires_grad or any(n % 2 for n in outer)):
        # Copying each pair along x as one number is twice as fast.
        pair = {2: torch.int32, 4: torch.int64}.get(cells.itemsize, cells.dtype)
        voxels = voxels.view(pair).contiguous().view(cells.dtype)
    return voxels.reshape(batch, -1, *(n * s for n, s in zip(grid, stride, strict=True)))
