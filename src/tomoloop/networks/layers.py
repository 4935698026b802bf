"""What the network families share."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Network = TypeVar("Network", bound=nn.Module)

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky": partial(nn.LeakyReLU, 0.1, inplace=True),
    "clipped": nn.ReLU6,
    "elu": partial(nn.ELU, inplace=True),
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


class NormedConv(nn.Module):
    """A convolution without bias, and its norm."""

    def __init__(self, conv: Any, norm: nn.Module) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        if suits_onednn(conv, x):
            where = conv.padding, conv.stride, conv.dilation, conv.groups
            x = torch.mkldnn_convolution(x, conv.weight, conv.bias, *where)
        else:
            x = conv(x)
        y: Tensor = self.norm(x)
        return y

    def fold(self) -> None:
        """Do the same with fewer passes over memory. It can then no longer be trained."""
        if isinstance(self.norm, nn.BatchNorm3d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm, self.conv.transposed)
            self.norm = nn.Identity()


def suits_onednn(conv: Any, x: Tensor) -> bool:
    """torch judges a single volume's size without its last axis, and takes a slow way if thin."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    predicts = not (conv.weight.requires_grad or conv.transposed or torch.compiler.is_compiling())
    return plain and predicts and torch.backends.mkldnn.is_available()


class CellGroupNorm(nn.GroupNorm):
    """Group norm of each cell by itself. Statistics of a whole tile would make the tiling show."""

    def __init__(self, width: int) -> None:
        super().__init__(width // 16 if width % 16 == 0 else 1, width)

    def forward(self, x: Tensor) -> Tensor:
        grouped = x.movedim(1, -1).unflatten(-1, (self.num_groups, -1))
        normed = nn.functional.layer_norm(grouped, grouped.shape[-1:], eps=self.eps).flatten(-2)
        return torch.addcmul(self.bias.to(normed), normed, self.weight.to(normed)).movedim(-1, 1)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Each layer gets its own mode back, since a frozen one differs from the rest."""
    modes = [(layer, layer.training) for layer in network.modules()]
    network.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode


def for_prediction(network: Network) -> Network:
    """A frozen copy, with each batch norm folded into its convolution."""
    folded = copy.deepcopy(network).eval().requires_grad_(False)
    for layer in folded.modules():
        if isinstance(layer, NormedConv):
            layer.fold()
    return folded
