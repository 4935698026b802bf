"""A network together with its card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tomoloop.engine.devices import Compiled, Device
from tomoloop.engine.predict import Predictor
from tomoloop.engine.tensors import to_arrays, to_tensors
from tomoloop.engine.tiling import ExactTiling, OverlapTiling, Tiling
from tomoloop.errors import TomoloopError
from tomoloop.events import Job
from tomoloop.geometry import Region, Shape
from tomoloop.io import library
from tomoloop.io.models import Arrays, ModelCard, digest, write_model
from tomoloop.io.volume import Volume
from tomoloop.networks.classifier import Classifier
from tomoloop.networks.encoders import EncoderNet
from tomoloop.networks.layers import for_prediction
from tomoloop.networks.planar import Planar
from tomoloop.networks.residual import ResidualUNet
from tomoloop.networks.unet import UNet
from tomoloop.ops.losses import probabilities
from tomoloop.ops.normalise import SAMPLE_SLICES, measure_plainly
from tomoloop.ops.orient import IN_PLANE, ORIENTATIONS, Orientation
from tomoloop.settings.networks import EncoderSpec, ResidualSpec
from tomoloop.tasks.tomogram import Tomogram

INITIAL_LOGIT = -3.0  # features are rare


def build(card: ModelCard, pretrained: bool = False) -> Any:
    spec, logit = card.network, INITIAL_LOGIT * (card.task == "segment")
    if isinstance(spec, ResidualSpec):
        return ResidualUNet(spec, logit)
    core = (
        EncoderNet(spec, logit, pretrained) if isinstance(spec, EncoderSpec) else UNet(spec, logit)
    )
    if card.task == "patches":
        return Classifier(core, spec.out_channels)
    return Planar(core, spec.slices) if spec.slices else core


def restore(card: ModelCard, arrays: Arrays) -> Any:
    with torch.device("meta"):
        network = build(card)
    expected = {name: tuple(value.shape) for name, value in network.state_dict().items()}
    found = {name: array.shape for name, array in arrays.items()}
    if found != expected or len(card.outputs) != card.network.out_channels:
        raise TomoloopError(
            f"The weights of {card.title} do not fit the card beside them. Restore that .json file."
        )
    network.load_state_dict(to_tensors(arrays), assign=True)
    return network


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: Any

    @classmethod
    def new(cls, card: ModelCard, seed: int, pretrained: bool = False) -> "Model":
        torch.manual_seed(seed)
        network = build(card, pretrained)
        if card.task == "denoise":
            # Its guesses become its targets, so they must not start out as a random pattern.
            for weight in network.head.parameters():
                torch.nn.init.zeros_(weight)
        return cls(card, network)

    @classmethod
    def load(cls, model: Path, task: str) -> Job["Model"]:
        return cls.of(*(yield from library.load(model)), task)

    @classmethod
    def of(cls, card: ModelCard, arrays: Arrays, task: str) -> "Model":
        card.require(task)
        return cls(card, restore(card, arrays))

    @property
    def from_easymode(self) -> bool:
        return isinstance(self.network, ResidualUNet)

    def save(self, weights: Path) -> None:
        write_model(weights, self.card, to_arrays(self.network.state_dict()))

    def digest(self) -> str:
        return digest(to_arrays(self.network.state_dict()))

    def view(self, tomogram: Tomogram) -> Tomogram:
        """The tomogram at this model's voxel size, and normalised its way."""
        if (channels := len(tomogram.normalisations)) != self.card.channels:
            raise TomoloopError(
                f"{tomogram.volume} has {channels} channels, and {self.card.title} takes "
                f"{self.card.channels}. Give images like those that it trained on."
            )
        if self.card.in_colour not in (None, tomogram.volume.in_colour):
            kind = "RGB images" if self.card.in_colour else "separate channels"
            raise TomoloopError(
                f"{self.card.title} trained on {kind}. Save {tomogram.volume} that way."
            )
        resampled = tomogram.at(self.card.voxel_size, self.from_easymode)
        return resampled.standardised() if self.card.normalization == "global_std" else resampled

    def adopt(self, parent: "Model") -> None:
        """Take a model's weights. Features that it did not know start afresh."""
        inherited = {k: v for k, v in parent.network.state_dict().items() if "head" not in k}
        self.network.load_state_dict(inherited, strict=False)
        mine, theirs = self.card.outputs, parent.card.outputs
        rows = {0: 0} if len(mine) == len(theirs) == 1 else {}
        rows |= {mine.index(name): theirs.index(name) for name in mine if name in theirs}
        heads = zip(self.network.head.parameters(), parent.network.head.parameters(), strict=True)
        for new, old in heads:
            for row, old_row in rows.items():
                new.data.chunk(len(mine))[row].copy_(old.data.chunk(len(theirs))[old_row])

    def select(self, features: Sequence[str]) -> list[str]:
        if unknown := [feature for feature in features if feature not in self.card.features]:
            raise TomoloopError(
                f"The model {self.card.title} does not segment {', '.join(unknown)}. "
                f"Choose from: {', '.join(self.card.features)}."
            )
        return list(dict.fromkeys(features or self.card.features))

    def predictor(
        self,
        device: Device,
        tta: int = 1,
        tile: Shape | None = None,
        overlap: int | None = None,
        volumes: int = 1,
        compiled: bool = False,
    ) -> Predictor:
        """Predicts probabilities, or denoised values, with a snapshot of the weights.

        If there are fewer `volumes` than devices, each volume is split among them.
        """
        copies: dict[int, Any] = {}
        for handle in dict.fromkeys(device.handles):
            network = replace(device, handle=handle).place(for_prediction(self.network))
            copies[handle.index or 0] = _whole_and_compiled(network) if compiled else network

        def on_its_device(x: Tensor, keep: Region) -> Any:
            return copies[x.device.index or 0](x, keep)

        tiling: Tiling = ExactTiling(network.multiple, network.context, self.card.crop, tile)
        if self.from_easymode:
            tiling = OverlapTiling(
                tile or OverlapTiling.tile, OverlapTiling.overlap if overlap is None else overlap
            )
        turns = IN_PLANE if self.card.crop[0] == 1 else ORIENTATIONS
        prepare = normalise_tile if self.card.normalization == "local" else None
        return Predictor(
            on_its_device,
            network.memory,
            tiling,
            device,
            self._finish,
            turns[:tta],
            prepare,
            parts=math.ceil(len(device.handles) / volumes),
        )

    def _finish(self, output: Tensor, orientation: Orientation) -> Tensor:
        if self.card.task == "denoise":
            return output
        return probabilities(output, exclusive=True) if self.card.exclusive else output.sigmoid_()

    def quick_predictor(self, device: Device, tta: int = 1) -> Predictor:
        """For previews: in training's precision, with only as much context as a crop has."""
        network, (depth, height, width) = self.network, self.card.crop
        reach = depth // 2 if self.card.planar else depth * 3 // 8, height // 2, width // 2
        tiling = ExactTiling(network.multiple, network.context, self.card.crop, reach=reach)
        device = replace(device, prediction_dtype=device.training_dtype, others=())
        return replace(self.predictor(device, tta), tiling=tiling)


def _whole_and_compiled(network: Any) -> Any:
    """Each region to keep would be compiled for anew."""
    whole = Compiled(network)
    return lambda x, keep: whole(x)[keep.index]


def require_finite(output: Tensor) -> None:
    if not output.sum().isfinite() and not output.isfinite().all():
        raise TomoloopError("The model gives NaN. Train it again, with a lower --lr-start.")


def normalise_tile(tile: Tensor) -> Tensor:
    values = tile.flatten(0, 1).numpy()
    normalised = measure_plainly(Volume(values).sample(SAMPLE_SLICES)).apply(values)
    return torch.from_numpy(normalised).reshape(tile.shape)
