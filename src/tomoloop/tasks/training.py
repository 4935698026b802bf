"""What the training of all tasks has in common."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from tomoloop.engine.devices import Compiled, Device, choose_device
from tomoloop.engine.loop import Trainer
from tomoloop.engine.optimiser import default_rate
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.geometry import Region, Shape, format_shape
from tomoloop.io.runs import RunFolder
from tomoloop.networks import plan
from tomoloop.networks.layers import evaluating
from tomoloop.settings.networks import EncoderSpec
from tomoloop.settings.training import TaskSettings
from tomoloop.tasks.cards import presets_for
from tomoloop.tasks.model import Model
from tomoloop.tasks.workbench.check import NetworkReport, check

FINE_TUNING_RATE = 0.3  # of the usual

Chosen = TypeVar("Chosen", bound=TaskSettings)


class Batch(NamedTuple):
    images: Tensor
    """(batch, channels, z, y, x)"""
    labels: Tensor
    """(batch, features, z, y, x), or one class for each image."""
    sources: Sequence[str]

    def first(self, count: int) -> "Batch":
        """All of it, for a count of 0."""
        return Batch._make(part[: count or None] for part in self)


class ModelTask:
    """The part of a `Task` that depends on neither its data nor its kind of network."""

    best_by = "loss"
    score: str | None = None
    cure = "Check that the labels fit the data, and try a lower --lr-start."
    smallest_batch = 1

    def __init__(self, model: Any, settings: Any, device: Device, batch_size: int) -> None:
        self.model, self.settings, self.device = model, settings, device
        self.batch_size: int = settings.batch_size or batch_size * device.processes
        self.network: Any = model.network.to(device.handle)

    @property
    def encoder(self) -> nn.Module:
        return self.network.encoders

    @property
    def steps_per_epoch(self) -> int:
        patches = self.settings.patches_per_epoch
        return int(
            math.ceil(patches / self.batch_size) if patches else self.settings.steps_per_epoch
        )

    def trainer(self, keep_latest: bool = False) -> Trainer[Any]:
        if self.batch_size < self.smallest_batch:
            raise TomoloopError(
                f"This network needs a --batch-size of at least {self.smallest_batch}."
            )
        settings = self.settings.model_copy(update={"steps_per_epoch": self.steps_per_epoch})
        return Trainer(self, settings, self.device, keep_latest)  # type: ignore[arg-type]

    def shrink(self) -> str | None:
        if self.batch_size // 2 < self.smallest_batch:
            return None
        self.batch_size //= 2
        return f"going on with batches of {self.batch_size}"

    def save(self, weights: Path) -> None:
        self.model.save(weights)


class NetworkTask(ModelTask):
    """A task whose network is convolutional."""

    model: Model
    typical_shape: Shape

    def __init__(self, model: Model, settings: Any, device: Device) -> None:
        card = model.card
        preset = presets_for(card.task, card.planar).get(card.arch)
        super().__init__(model, settings, device, plan.default_batch_size(preset, card.crop))
        device.place(self.network)
        self._compiled = Compiled(self.network) if settings.xla else self.network
        # DeepLab pools a crop into one value, which a batch norm cannot take by itself.
        self.smallest_batch = 2 if getattr(card.network, "decoder", "") == "deeplabv3plus" else 1
        self.scored: Region | None = None
        """The part of a training crop that is predicted, if not all."""
        if card.planar and card.crop[0] > 1:
            self.scored = Region.of((1, *card.crop[1:]), (card.crop[0] // 2, 0, 0))

    def forward(self, images: Tensor, keep: Region | None = None) -> Tensor:
        # Validation patches may have other sizes, which are not worth compiling for.
        network = self._compiled if self.network.training else self.network
        output: Tensor = network(self.device.lay_out(images), keep)
        return output

    @torch.no_grad()
    def infer(self, images: Tensor) -> Tensor:
        """As in prediction, which leaves the norms' statistics alone."""
        with evaluating(self.network), self.device.autocast(self.device.training_dtype):
            return self.forward(images).float()

    def check(self) -> NetworkReport:
        return check(self)

    def describe(self, purpose: str) -> Notice:
        card, spec = self.model.card, self.model.card.network
        kind = f"{spec.encoder} {spec.decoder}" if isinstance(spec, EncoderSpec) else card.arch
        if card.planar:
            kind += " 2.5D" if card.crop[0] > 1 else " 2D"
        parameters = sum(parameter.numel() for parameter in self.network.parameters())
        return Notice(
            f"A {kind} network ({parameters / 1e6:.2f} M parameters) for {purpose}, "
            f"on batches of {self.batch_size} x {format_shape(card.crop)}."
        )


def is_easymodes(settings: Any, parent: Model | None) -> bool:
    return parent.from_easymode if parent else settings.arch in plan.EASYMODE_NETWORKS


def prepare(settings: Chosen, task: str) -> Job[tuple[Chosen, Device, Model | None]]:
    """The settings in force, the device, and the model that training starts from, if any."""
    settings, device, start = begin(settings)
    parent = (yield from Model.load(start, task)) if start else None
    theirs = is_easymodes(settings, parent)
    if theirs and device.handle.type == "cpu":
        # oneDNN's bfloat16 gradients are wrong at a level two cells deep, as theirs can be.
        device = replace(device, training_dtype=torch.float32)
    ours = (
        parent.card.network.family == "unet"
        if parent
        else not (theirs or getattr(settings, "encoder", None))
    )
    return with_optimiser(settings, "muon" if ours else "adamw"), device, parent


def begin(settings: Chosen) -> tuple[Chosen, Device, Path | None]:
    """The settings in force, the device, and the weights to start from."""
    folder = RunFolder(settings.folder, settings.title)
    if settings.trains or settings.resume:
        settings = folder.check(settings)
    pretrained = getattr(settings, "encoder", None) and getattr(settings, "pretrained", False)
    if settings.freeze != "never" and not (settings.weights or pretrained):
        raise TomoloopError(
            "--freeze would hold random weights fixed. Give --weights or an --encoder."
        )
    start = folder.weights if settings.resume else settings.weights
    return settings, choose_device(settings.gpu), start


def with_optimiser(settings: Chosen, usual: str) -> Chosen:
    """Muon would be slow on huge kernels, and hard on pretrained ones."""
    if settings.resume:
        return settings
    optimiser: str = settings.optimiser
    if optimiser == "auto":
        optimiser = "adamw" if settings.freeze == "first" else usual
    rate = settings.lr_start or default_rate(optimiser) * (
        FINE_TUNING_RATE if settings.weights else 1
    )
    return settings.parse({"optimiser": optimiser, "lr_start": rate}, settings.given())
