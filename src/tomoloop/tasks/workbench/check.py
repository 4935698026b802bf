"""What a network is, and what it will take, without training it."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tomoloop.geometry import Region, as_shape, format_shape
from tomoloop.networks.layers import evaluating

WEIGHT_COPIES = 4  # the weights, their gradients and the optimiser's two moments


@dataclass(frozen=True)
class NetworkReport:
    layers: list[tuple[str, str, str, int]]
    """The name, kind, output shape and parameters of each one that has weights."""
    parameters: int
    receptive_field: str
    bytes_per_crop: int
    memory: int
    """Roughly the bytes of a training step."""
    free_memory: int
    problems: list[str]

    @property
    def summary(self) -> str:
        needed, free = self.memory / 2**30, self.free_memory / 2**30
        facts = [
            f"{len(self.layers)} layers with {self.parameters:,} parameters.",
            f"Receptive field: {self.receptive_field}.",
            f"A step takes about {needed:.2f} of {free:.1f} GB free.",
        ]
        verdict = self.problems or ["The crop fits the network, the data and the memory."]
        return "\n".join(facts + verdict)

    def __str__(self) -> str:
        width = max(len(name) for name, *_ in self.layers)
        rows = (
            f"{n:{width}}  {kind:16} {shape:>16} {count:>11,}"
            for n, kind, shape, count in self.layers
        )
        return "\n".join([*rows, self.summary])


def measure(task: Any, device: torch.device, *inputs: Any) -> NetworkReport:
    """`inputs` are a batch of two on `device`."""
    network = copy.deepcopy(task.network).to(device).train()
    layers, kept = [], {}

    def note(name: str, layer: nn.Module, _: object, output: Tensor) -> None:
        if count := sum(weight.numel() for weight in layer.parameters(recurse=False)):
            layers.append((name, type(layer).__name__, format_shape(output.shape[1:]), count))

    def keep(tensor: Tensor) -> Tensor:
        kept[id(tensor)] = tensor
        return tensor

    for name, layer in network.named_modules():
        layer.register_forward_hook(partial(note, name))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(*inputs)
    parameters = sum(weight.numel() for weight in network.parameters())
    values = sum(t.numel() for t in kept.values() if not isinstance(t, nn.Parameter))
    per_crop, free = values * task.device.training_dtype.itemsize // 2, task.device.free_memory()
    memory = per_crop * task.batch_size + 4 * WEIGHT_COPIES * parameters
    problems = (
        ["That does not fit. Choose a smaller --batch-size or --size."] if memory > free else []
    )
    return NetworkReport(layers, parameters, "all of its input", per_crop, memory, free, problems)


def check(task: Any) -> NetworkReport:
    """Of a convolutional network."""
    card, nowhere = task.model.card, torch.device("meta")
    report = measure(
        task, nowhere, torch.empty(2, card.channels, *card.crop, device=nowhere), task.scored
    )
    crop, problems = format_shape(card.crop), list(report.problems)
    asked, axes = task.settings.size, slice(1 if card.planar else 0, None)
    if asked and asked[axes] != card.crop[axes]:
        problems.append(f"The network cannot take {format_shape(asked)}, so crops are {crop}.")
    if any(c > n for c, n in zip(card.crop, task.typical_shape, strict=True)):
        size = format_shape(task.typical_shape)
        problems.append(f"Crops are larger than the data ({size}), which is mirrored to fill them.")
    return replace(report, receptive_field=_receptive_field(task), problems=problems)


def _receptive_field(task: Any) -> str:
    """Of one voxel. For networks that do not state it, as far as a gradient reaches in a crop."""
    card = task.model.card
    if card.sees_locally:
        return f"{format_shape(task.network.context(Region.of((1, 1, 1))).shape)} voxels"
    crop = torch.randn(1, card.channels, *card.crop, device=task.device.handle, requires_grad=True)
    with evaluating(task.network):
        output = task.network(crop, Region.around(np.floor_divide(card.crop, 2), (1, 1, 1)))
    reached = torch.autograd.grad(output.sum(), crop)[0].abs().sum((0, 1)).nonzero()
    extent = as_shape(reached.amax(0) - reached.amin(0) + 1)
    more = " or more: the whole crop" if extent == card.crop else ""
    return f"{format_shape(extent)} voxels{more}"
