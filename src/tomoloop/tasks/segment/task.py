"""Segmentation as a task of the training loop."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.errors import TomoloopError
from tomoloop.events import Notice
from tomoloop.io.training_sets import Example
from tomoloop.ops import losses
from tomoloop.ops.augment import augment
from tomoloop.settings import TrainSettings
from tomoloop.tasks.model import Model
from tomoloop.tasks.segment import split as splits
from tomoloop.tasks.segment.anchors import IndexedExample
from tomoloop.tasks.segment.crops import Batch, CropSampler, validation_patches
from tomoloop.tasks.training import NetworkTask


class SegmentationTask(NetworkTask):
    def __init__(
        self, model: Model, settings: TrainSettings, device: Device, split: splits.Split
    ) -> None:
        super().__init__(model, settings, device)
        self.settings, self.split, self.features = settings, split, model.card.features
        self._indexed: dict[Example, IndexedExample] = {}

    def use(self, examples: Sequence[Example]) -> list[Notice]:
        """Train on these from now on. Returns what the user should know about them."""
        self._indexed = {e: self._indexed.get(e) or IndexedExample.of(e) for e in examples}
        boxes = [box for box in self._indexed.values() if box.supervised.voxels]
        missing = [f for f in self.features if not any(box.voxels_of(f) for box in boxes)]
        if missing == self.features:
            raise TomoloopError(
                f"No box holds any {' or '.join(missing)}, so there is nothing to learn. "
                "Add boxes where it is labelled."
            )
        if lacking := [
            feature
            for feature in self.features
            if feature not in missing and not any(feature in box.with_background for box in boxes)
        ]:
            raise TomoloopError(
                f"Nothing is labelled as not {lacking[0]}, so a model would find it everywhere. "
                "Vouch for some background, with a box or the background brush."
            )
        training, validation = self.split.assign(
            boxes, self.settings.validation, self.settings.seed
        )
        self._sampler = CropSampler(training, self.features, self.settings.foreground)
        crop, multiple = self.model.card.crop, self.network.multiple
        self._patches = validation_patches(validation, self.features, crop, multiple)

        notices = [Notice(f"Boxes: {len(training)} to train on, {len(validation)} for validation.")]
        warnings = [
            f"No box holds any {feature}: the model cannot learn it." for feature in missing
        ]
        if self.settings.validation and not validation:
            warnings.append(
                f"Too few boxes for honest validation (it takes {splits.MIN_BOXES} that lie apart, "
                "with the feature in several). The scores are on training data only."
            )
        if all(any(box.voxels_of(f) for f in self.features) for box in training):
            notices.append(
                Notice("No box is all background. If ice or vacuum lights up, add some.")
            )
        return notices + [Notice(text, warning=True) for text in warnings]

    def training_batch(self, rng: np.random.Generator) -> Batch:
        card, augmented = self.model.card, self.settings.augment
        images, labels = self._to_device(
            self._sampler.batch(card.crop, self.batch_size, augmented, rng)
        )
        if augmented:
            return augment(images, labels, card.voxel_size or (1, 1, 1), rng)
        return images, labels

    def validation_batches(self) -> Iterator[Batch]:
        return map(self._to_device, self._patches)

    def tally(self, batch: Batch) -> Tensor:
        images, labels = batch
        return losses.tally(self.forward(images), labels)

    def loss(self, tally: Tensor) -> Tensor:
        return losses.bce_dice(tally, self.settings.bce, self.settings.dice)

    def metrics(self, tally: Tensor) -> dict[str, float]:
        scores = dict(zip(("precision", "recall"), losses.precision_recall(tally), strict=True))
        metrics = {name: values.nanmean().item() for name, values in scores.items()}
        if len(self.features) > 1:
            for name, values in scores.items():
                metrics |= {
                    f"{name}_{f}": v for f, v in zip(self.features, values.tolist(), strict=True)
                }
        return metrics

    def save(self, weights: Path) -> None:
        self.split.write(weights.with_suffix(splits.SUFFIX))
        super().save(weights)

    def _to_device(self, batch: Batch) -> Batch:
        return batch[0].to(self.device.handle), batch[1].to(self.device.handle)
