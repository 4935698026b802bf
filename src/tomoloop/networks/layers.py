"""What the network families share."""

import copy
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Network = TypeVar("Network", bound=nn.Module)


class NormedConv(nn.Module):
    """A convolution without bias, and its norm."""

    def __init__(self, conv: Any, norm: nn.Module) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(self.conv(x))
        return y


def for_prediction(network: Network) -> Network:
    """A frozen copy, with each batch norm folded into its convolution."""
    folded = copy.deepcopy(network).eval().requires_grad_(False)
    for layer in folded.modules():
        if isinstance(layer, NormedConv) and isinstance(layer.norm, nn.BatchNorm3d):
            layer.conv = fuse_conv_bn_eval(layer.conv, layer.norm, layer.conv.transposed)
            layer.norm = nn.Identity()
    return folded
