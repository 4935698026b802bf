"""Morphologies as a task of the training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.ops.trees import NAMES, SIZES, Tree
from tomoloop.settings.neurons import NeuronSettings
from tomoloop.tasks.classification import Scorer
from tomoloop.tasks.neurons.model import NeuronModel
from tomoloop.tasks.training import ModelTask
from tomoloop.tasks.workbench.check import NetworkReport, measure

BATCH_SIZE = 32
# Deviations of the logarithm of a tree's size, and of its diameters, which depend on who traced it.
SIZE_JITTER, DIAMETER_JITTER = 0.06, 0.5
MOST_PRUNED = 0.3

Labelled = tuple[Tree, int]


class NeuronTask(ModelTask):
    score, smallest_batch = "accuracy", 2

    def __init__(
        self,
        model: NeuronModel,
        settings: NeuronSettings,
        device: Device,
        training: Sequence[Labelled],
        validation: Sequence[Labelled],
    ) -> None:
        # Their layers are too small to gain from half precision.
        super().__init__(model, settings, replace(device, training_dtype=torch.float32), BATCH_SIZE)
        self.training, self.validation = training, validation
        self.scorer = Scorer(settings, model.card.classes)
        self.loss, self.metrics = self.scorer.loss, self.scorer.metrics

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Any:
        chosen = [self.training[int(rng.integers(len(self.training)))] for rng in rngs]
        if self.settings.augment:
            chosen = [
                (augmented(tree, rng), label)
                for (tree, label), rng in zip(chosen, rngs, strict=True)
            ]
        return self._batch(chosen)

    def validation_batches(self) -> Iterator[Any]:
        for first in range(0, len(self.validation), self.batch_size):
            yield self._batch(self.validation[first : first + self.batch_size])

    def tally(self, batch: Any) -> Tensor:
        return self.scorer.tally(self.network(batch[0]), batch[1], self.network.training)

    def check(self) -> NetworkReport:
        typical = sorted((tree for tree, _ in self.training), key=lambda tree: len(tree.parents))
        batch = self.model.batch([typical[len(typical) // 2]] * 2)
        return measure(self, self.device.handle, batch)

    def save(self, weights: Path) -> None:
        super().save(weights)
        self.scorer.save_confusion(weights)

    def _batch(self, chosen: Sequence[Labelled]) -> tuple[Any, Tensor]:
        trees, labels = zip(*chosen, strict=True)
        return self.model.batch(trees), torch.tensor(labels, device=self.device.handle)


def augmented(tree: Tree, rng: np.random.Generator) -> Tree:
    """Mirrored about its soma in x and z, rescaled, and without some tips. y stays as it is, since
    reconstructions have the pia that way."""
    count = len(tree.parents)
    has_children = np.bincount(tree.parents, minlength=count) > 0
    kept = has_children | (rng.random(count) > rng.uniform(0, MOST_PRUNED))
    features, size = tree.features[kept], rng.normal(0, SIZE_JITTER)
    features[:, SIZES] += size
    features[:, NAMES.index("diameter")] += rng.normal(0, DIAMETER_JITTER)
    for axis in "xyz" if tree.has_soma else "":
        sign = 1 if axis == "y" or rng.random() < 0.5 else -1
        features[:, NAMES.index(axis)] *= sign * np.exp(size + rng.normal(0, SIZE_JITTER))
        features[:, NAMES.index(f"d{axis}")] *= sign
    return Tree(tree.places[kept], (kept.cumsum() - 1)[tree.parents[kept]], features, tree.has_soma)
