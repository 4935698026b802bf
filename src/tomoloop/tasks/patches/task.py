"""Patches as a task of the training loop."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.ops.augment import Dice, augment
from tomoloop.settings.images import PatchSettings
from tomoloop.tasks import groups
from tomoloop.tasks.classification import Scorer, probabilities
from tomoloop.tasks.model import Model
from tomoloop.tasks.training import Batch, NetworkTask
from tomoloop.tasks.workbench.pictures import Patch

MOST_FOR_VALIDATION = 1024


class PatchTask(NetworkTask):
    best_by = score = "accuracy"

    def __init__(
        self,
        model: Model,
        settings: PatchSettings,
        device: Device,
        patches: Batch,
        held: Sequence[bool],
    ) -> None:
        super().__init__(model, settings, device)
        self.data, self.typical_shape = patches, model.card.crop
        self.training, validation = groups.sides(range(len(held)), held)
        self.validation = groups.thinned(validation, MOST_FOR_VALIDATION)
        self.scorer = Scorer(settings, model.card.features)
        self.loss, self.metrics = self.scorer.loss, self.scorer.metrics

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Batch:
        chosen = [self.training[int(rng.integers(len(self.training)))] for rng in rngs]
        images, labels, sources = self._pick(chosen)
        no_masks = images.new_zeros(len(images), 0, *images.shape[2:], dtype=torch.uint8)
        images, _ = augment(images, no_masks, self.settings, Dice(self.settings, rngs), planar=True)
        return Batch(images, labels, sources)

    def validation_batches(self) -> Iterator[Batch]:
        for first in range(0, len(self.validation), self.batch_size):
            yield self._pick(self.validation[first : first + self.batch_size])

    def tally(self, batch: Batch) -> Tensor:
        return self.scorer.tally(self.forward(batch.images), batch.labels, self.network.training)

    def patches(self, batch: Batch, predicted: int = 0) -> list[Patch]:
        """A class shows as a mask that covers the patch."""
        images, labels, sources = batch.first(predicted)
        found: Any = (
            probabilities(self.infer(images)).argmax(1) if predicted else [None] * len(sources)
        )

        def masks(label: Any) -> dict[str, Any]:
            names = () if label is None else enumerate(self.model.card.features)
            return {name: np.full(images.shape[2:], n == int(label), np.uint8) for n, name in names}

        rows = zip(
            sources, images.cpu().numpy(), map(masks, labels), map(masks, found), strict=True
        )
        return [Patch(*row) for row in rows]

    def save(self, weights: Path) -> None:
        super().save(weights)
        self.scorer.save_confusion(weights)

    def _pick(self, indices: list[int]) -> Batch:
        images, labels = (self.device.upload(part[indices]) for part in self.data[:2])
        return Batch(images.float(), labels, [self.data.sources[index] for index in indices])
