"""The residual U-Net of easymode's segmentation models and denoisers, as one family."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tomoloop.geometry import Region, as_shape
from tomoloop.networks import blockwise
from tomoloop.networks.layers import NormedConv, suits_onednn
from tomoloop.settings.networks import ResidualSpec

GROUPS, EPSILON = 8, 1e-3
CACHED = 2**20  # values that fit in a processor's cache


class Unit(NormedConv):
    def __init__(self, conv: nn.Conv3d | nn.ConvTranspose3d, norm: str) -> None:
        kind = partial(GroupNorm, GROUPS) if norm == "group" else nn.BatchNorm3d
        super().__init__(conv, kind(conv.out_channels, EPSILON))

    def in_blocks(self, x: Tensor) -> bool:
        return suits_onednn(self.conv, x) and blockwise.pays(self.conv, x)

    def forward(self, x: Tensor, *more: Tensor, spent: bool = False) -> Tensor:
        """In blocks, `more` may hold further channels, and a `spent` `x` may be overwritten."""
        if self.in_blocks(x):
            result: Tensor = self.norm(blockwise.convolve(self.conv, (x, *more), spent))
            return result
        if self.conv.stride[0] > 1 and not self.conv.transposed:
            # Keras pads after an even axis, where torch would pad before it.
            x = functional.pad(x, (0, 1) * 3)
        return super().forward(x)


class GroupNorm(nn.GroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() or x.device.type == "mps":
            return super().forward(x)
        # On channels-last tiles, torch's CPU kernel drifts, and its CUDA one makes float32 copies.
        # This one sums slice by slice, and overwrites its input to save memory.
        batch, channels, depth = x.shape[:3]
        planes = x.movedim(1, -1).reshape(batch, depth, -1, channels)
        step = max(1, (CACHED if x.is_cpu else 64 * CACHED) // planes[:, 0].numel())
        parts = (part.float() for part in planes.split(step, 1))
        sums = [torch.stack([part.sum(2), part.square().sum(2)]) for part in parts]
        grouped = torch.cat(sums, 2).double().sum(2).view(2, batch, self.num_groups, -1)
        mean, squares = (
            grouped.mean(3, keepdim=True).expand_as(grouped).flatten(2) / x[0, 0].numel()
        )
        gain = self.weight * (squares - mean * mean).clamp_(min=0).add_(self.eps).rsqrt_()
        gain, shift = (
            v.to(x.dtype)[..., None, None, None] for v in (gain, self.bias - mean * gain)
        )
        return torch.addcmul(shift, x, gain, out=None if torch.compiler.is_compiling() else x)


class Stage(nn.Module):
    """One level of the encoder or decoder: a change of resolution, then a residual block."""

    def __init__(self, entry: Unit | None, channels: int, width: int, norm: str) -> None:
        super().__init__()
        self.entry = entry
        self.first = Unit(nn.Conv3d(channels, width, 3, padding=1, bias=False), norm)
        self.second = Unit(nn.Conv3d(width, width, 3, padding=1, bias=False), norm)
        self.shortcut = (
            None if channels == width else Unit(nn.Conv3d(channels, width, 1, bias=False), norm)
        )

    def forward(self, x: Tensor, skips: list[Tensor] | None = None) -> Tensor:
        parts = [x if self.entry is None else self.entry(x).relu_()]
        if skips:
            parts.append(skips.pop())
            if not self.first.in_blocks(parts[0]):
                parts = [torch.cat(parts, dim=1)]
        y = self.first(*parts).relu_()
        x = parts[0] if self.shortcut is None else self.shortcut(*parts, spent=len(parts) > 1)
        del parts
        result: Tensor = self.second(y, spent=True).add_(x).relu_()
        return result


class ResidualUNet(nn.Module):
    """Returns logits or, as a denoiser, the input less the noise that it finds."""

    def __init__(self, spec: ResidualSpec, initial_logit: float = 0.0) -> None:
        super().__init__()
        self.spec, widths, norm = spec, spec.widths, spec.norm
        self.multiple = as_shape([2 ** (len(widths) - 1)] * 3)
        steps = list(pairwise(widths))
        downs = [Stage(Unit(nn.Conv3d(a, b, 3, 2, bias=False), norm), b, b, norm) for a, b in steps]
        self.encoders = nn.ModuleList([Stage(None, 1, widths[0], norm), *downs])
        self.decoders = nn.ModuleList(
            Stage(Unit(nn.ConvTranspose3d(b, a, 2, 2, bias=False), norm), 2 * a, a, norm)
            for a, b in reversed(steps)
        )
        self.head = nn.Conv3d(widths[0], spec.out_channels, 1, bias=not spec.denoiser)
        if self.head.bias is not None:
            nn.init.constant_(self.head.bias, initial_logit)

    def forward(self, image: Tensor, keep: Region | None = None) -> Tensor:
        x, skips = image, []
        for encoder in self.encoders:
            skips.append(x := encoder(x))
        x = skips.pop()
        for decoder in self.decoders:
            x = decoder(x, skips)
        x = image - self.head(x) if self.spec.denoiser else self.head(x)
        return x if keep is None else x[keep.index]

    def embed(self, x: Tensor) -> Tensor:
        for encoder in self.encoders:
            x = encoder(x)
        return x

    def context(self, region: Region) -> Region:
        """An upper bound for the convolutions. A group norm sees all of its input."""
        return region.grown(9 * self.multiple[0])

    def memory(self, window: Any, kept: Any) -> Any:
        return 4 * 5 * self.spec.widths[0] * window
