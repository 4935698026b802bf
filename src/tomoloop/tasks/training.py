"""What the training of all our convolutional networks has in common."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from tomoloop.engine.devices import Device, choose_device, compiled
from tomoloop.engine.optimiser import default_rate
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.geometry import format_shape
from tomoloop.io.runs import RunFolder
from tomoloop.networks import plan
from tomoloop.settings.training import OTHER_NAMES, NetworkSettings
from tomoloop.tasks.model import Model

FINE_TUNING_RATE = 0.3  # of the usual

Chosen = TypeVar("Chosen", bound=NetworkSettings)


class NetworkTask:
    """The part of a `Task` that does not depend on its data."""

    best_by = "loss"

    def __init__(self, model: Model, settings: NetworkSettings, device: Device) -> None:
        self.model, self.device = model, device
        card = model.card
        self.batch_size = settings.batch_size or plan.default_batch_size(card.arch, card.crop)
        self.network = device.place(model.network)
        self._compiled = compiled(self.network) if settings.xla else self.network

    def forward(self, images: Tensor) -> Tensor:
        # Validation patches may have other sizes, which are not worth compiling for.
        network = self._compiled if self.network.training else self.network
        output: Tensor = network(self.device.lay_out(images))
        return output

    def shrink(self) -> str | None:
        if self.batch_size == 1:
            return None
        self.batch_size //= 2
        return f"going on with batches of {self.batch_size}"

    def save(self, weights: Path) -> None:
        self.model.save(weights)

    def describe(self, purpose: str) -> Notice:
        card = self.model.card
        parameters = sum(parameter.numel() for parameter in self.network.parameters())
        return Notice(
            f"A {card.arch} network ({parameters / 1e6:.2f} M parameters) for {purpose}, "
            f"on batches of {self.batch_size} x {format_shape(card.crop)}."
        )


def prepare(settings: Chosen, task: str) -> Job[tuple[Chosen, Device, Model | None]]:
    """The settings in force, the device, and the model that training starts from, if any."""
    folder = RunFolder(settings.folder, settings.title)
    settings = folder.check(settings)
    device = choose_device(settings.gpu)
    start = folder.weights if settings.resume else settings.weights
    parent = (yield from Model.load(start, task)) if start else None
    theirs = parent.from_easymode if parent else settings.arch in plan.EASYMODE_NETWORKS
    if theirs and device.handle.type == "cpu":
        # oneDNN's bfloat16 gradients are wrong at a level two cells deep, as theirs can be.
        device = replace(device, training_dtype=torch.float32)
    if settings.resume:
        return settings, device, parent
    inherited = parent and OTHER_NAMES.get(parent.card.arch, parent.card.arch)
    if parent and settings.arch not in ("auto", inherited):
        raise TomoloopError(
            f"{settings.weights} is a {parent.card.arch} network, and fine-tuning cannot make it "
            f"{settings.arch}. Leave out --arch or --weights."
        )
    optimiser = settings.optimiser
    if optimiser == "auto":
        # Orthogonalising the huge kernels of easymode's networks would take longer than a step.
        optimiser = "adamw" if theirs else "muon"
    rate = settings.lr_start or default_rate(optimiser) * (FINE_TUNING_RATE if parent else 1)
    settings = settings.parse({"optimiser": optimiser, "lr_start": rate}, settings.given())
    return settings, device, parent
