"""Convolving a large tile on the CPU, in blocks that fit the cache.

A fresh tensor of a gigabyte costs about as much in page faults as the arithmetic that fills it. So
inputs are never joined or padded as a whole, and the result may take an input's place.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tomoloop.geometry import Region, as_shape

LARGE = 2**22  # values in a result; a smaller one is computed at once
PLANE = 2**18  # values in one slice of a block
DEPTH = 4  # slices in a block
FEW_CHANNELS = 16  # With no more, Winograd's method has too few products to save.

# Winograd's F(4, 3), as in Lavin and Gray (2016): from a kernel's three slices to six.
SPREAD = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])


def pays(conv: nn.Conv3d, x: Tensor) -> bool:
    return len(x) * conv.out_channels * _result(conv, x).size >= LARGE


def convolve(conv: nn.Conv3d, parts: Sequence[Tensor], spent: bool = False) -> Tensor:
    """`conv` of the channels of all `parts`, with zeros beyond their far faces as needed.

    If the first part is `spent`, it may be overwritten.
    """
    first, whole = parts[0], _result(conv, parts[0])
    shape = len(first), conv.out_channels, *whole.shape
    # Zeroed, since threads that share a block would wait for each other's page faults.
    result = first if spent and first.shape == shape else _empty(shape).zero_()
    apply = partial(_directly, conv)
    cubic = (conv.kernel_size, conv.stride) == ((3, 3, 3), (1, 1, 1))
    if cubic and conv.in_channels > FEW_CHANNELS:
        spread = torch.einsum("pz,oizyx->poyxi", SPREAD / 24, conv.weight).contiguous()
        apply = partial(_by_winograd, spread.movedim(-1, 2), conv.bias)
    depth, height, width = whole.shape
    rows = max(1, PLANE // (len(first) * width * conv.out_channels))
    # A slab is written only once the next has read its last slice.
    waiting: list[tuple[Region, Sequence[Tensor]]] = []
    for z in range(0, depth + DEPTH, DEPTH):
        blocks = Region.of((DEPTH, height, width), (z, 0, 0)).tiles((DEPTH, rows, width))
        done = [(block, apply(_window(conv, parts, block))) for block in blocks if z < depth]
        for block, slices in waiting:
            for place, values in zip(result[block.index].unbind(2), slices, strict=False):
                place.copy_(values)
        waiting = done
    return result


def _result(conv: nn.Conv3d, x: Tensor) -> Region:
    return Region.of(as_shape(np.floor_divide(x.shape[2:], conv.stride)))


def _empty(shape: Sequence[int]) -> Tensor:
    return torch.empty(*shape, memory_format=torch.channels_last_3d)


def _window(conv: nn.Conv3d, parts: Sequence[Tensor], block: Region) -> Tensor:
    start = np.multiply(block.start, conv.stride) - conv.padding
    size = np.multiply(np.subtract(block.shape, 1), conv.stride) + conv.kernel_size
    window = Region.of(as_shape(size), start)
    known = window & Region.of(parts[0].shape[2:])
    values, inner = _empty((len(parts[0]), conv.in_channels, *size)), known.within(window)
    for axis, (low, high) in enumerate(zip(inner.start, inner.stop, strict=True), 2):
        values.movedim(axis, 0)[:low] = values.movedim(axis, 0)[high:] = 0
    places = values[inner.index].split([part.shape[1] for part in parts], 1)
    for place, part in zip(places, parts, strict=True):
        place.copy_(part[known.index])
    return values


def _directly(conv: nn.Conv3d, window: Tensor) -> Sequence[Tensor]:
    where = (0, 0, 0), conv.stride, conv.dilation, 1
    return torch.mkldnn_convolution(window, conv.weight, conv.bias, *where).unbind(2)


def _by_winograd(weights: Tensor, bias: Tensor | None, window: Tensor) -> Sequence[Tensor]:
    """Four slices from six 2D convolutions, where the plain way takes twelve."""

    def product(number: int, plane: Tensor) -> Tensor:
        # Each slice of the result takes the second product exactly once, and with it the bias.
        own_bias = bias if number == 1 else None
        return torch.mkldnn_convolution(plane, weights[number], own_bias, (0, 0), (1, 1), (1, 1), 1)

    x = window.unbind(2)
    even, odd = x[4].sub(x[2], alpha=4), x[3].sub(x[1], alpha=4)
    p1, p2 = product(1, even + odd), product(2, even.sub_(odd))
    even, odd = torch.sub(x[4], x[2], out=even), torch.sub(x[3], x[1], out=odd)
    p0 = product(0, torch.add(even, x[0].sub_(x[2]), alpha=4, out=x[0]))
    p5 = product(5, x[5].sub_(x[3]).sub_(odd, alpha=4))
    p3, p4 = product(3, even.add(odd, alpha=2)), product(4, even.sub_(odd, alpha=2))
    near_odd, near_even, far_odd, far_even = p1 - p2, p1.add_(p2), p3 - p4, p3.add_(p4)
    return (
        p0.add_(near_even).add_(far_even),
        torch.add(near_odd, far_odd, alpha=2, out=p2),
        near_even.add_(far_even, alpha=4),
        p5.add_(near_odd).add_(far_odd, alpha=8),
    )
