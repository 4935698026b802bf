"""A segmentation network together with its card."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from tomoloop.engine.devices import Device
from tomoloop.engine.predict import Predictor
from tomoloop.engine.tensors import to_arrays, to_tensors
from tomoloop.errors import TomoloopError
from tomoloop.io.models import ModelCard, digest, read_model, write_model
from tomoloop.networks.unet import UNet

INITIAL_LOGIT = -3.0  # features are rare


@dataclass(frozen=True)
class Model:
    card: ModelCard
    network: UNet

    @classmethod
    def new(cls, card: ModelCard, seed: int) -> "Model":
        torch.manual_seed(seed)
        return cls(card, UNet(card.network, INITIAL_LOGIT))

    @classmethod
    def load(cls, path: Path) -> "Model":
        card, arrays = read_model(path)
        network = UNet(card.network)
        expected = {name: tuple(value.shape) for name, value in network.state_dict().items()}
        found = {name: array.shape for name, array in arrays.items()}
        if found != expected or len(card.features) != card.network.out_channels:
            raise TomoloopError(
                f"The weights of {path} do not fit the card beside them. "
                "Restore that .json file, or delete it to use the card inside the weights."
            )
        network.load_state_dict(to_tensors(arrays))
        return cls(card, network)

    def save(self, weights: Path) -> None:
        write_model(weights, self.card, to_arrays(self.network.state_dict()))

    def digest(self) -> str:
        return digest(to_arrays(self.network.state_dict()))

    def adopt(self, parent: "Model") -> None:
        """Take a model's weights. Features that it did not know start afresh."""
        inherited = {k: v for k, v in parent.network.state_dict().items() if "head" not in k}
        self.network.load_state_dict(inherited, strict=False)
        mine, theirs = self.card.features, parent.card.features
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

    def predictor(self, device: Device, tta: int = 1) -> Predictor:
        """Predicts probabilities with a snapshot of the weights."""
        network = device.place(self.network.for_prediction())
        return Predictor(network, device, lambda logits, _: logits.sigmoid_(), tta, self.card.crop)

    def quick_predictor(self, device: Device, tta: int = 1) -> Predictor:
        """For previews: in training's precision, with only as much context as a crop has."""
        device = replace(device, prediction_dtype=device.training_dtype)
        depth, height, width = self.card.crop
        return replace(self.predictor(device, tta), reach=(depth * 3 // 8, height // 2, width // 2))
