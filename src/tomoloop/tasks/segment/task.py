"""Segmentation as a task of the training loop."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.errors import TomoloopError
from tomoloop.events import Notice
from tomoloop.io.training_sets import Example, require_same_channels
from tomoloop.ops import losses
from tomoloop.ops.augment import Dice, augment
from tomoloop.settings import TrainSettings
from tomoloop.tasks.model import Model
from tomoloop.tasks.segment import split as splits
from tomoloop.tasks.segment.anchors import IndexedExample
from tomoloop.tasks.segment.crops import CropSampler, held_on, validation_patches
from tomoloop.tasks.segment.examples import typical_shape
from tomoloop.tasks.training import Batch, NetworkTask
from tomoloop.tasks.workbench.pictures import Patch


class SegmentationTask(NetworkTask):
    score = "recall"
    cure = (
        "Check that the labels lie on the feature, keep --dice above 0, raise --foreground, "
        "or lower --lr-start."
    )

    def __init__(
        self, model: Model, settings: TrainSettings, device: Device, split: splits.Split
    ) -> None:
        super().__init__(model, settings, device)
        self.split, self.features = split, model.card.features
        self.loss = losses.Loss(settings, self.features, model.card.exclusive)
        self._indexed: dict[Example, IndexedExample] = {}

    def use(self, examples: Sequence[Example]) -> list[Notice]:
        """Train on these from now on. Returns what the user should know about them."""
        require_same_channels(examples)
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
        settings, crop, multiple = self.settings, self.model.card.crop, self.network.multiple
        assign = self.split.by_tomogram if settings.split == "tomogram" else self.split.assign
        training, validation = assign(boxes, settings.validation, settings.split_seed)
        self.typical_shape = typical_shape(examples)
        self._sampler = CropSampler(
            held_on(self.device, training), self.features, settings, crop, self.scored
        )
        self._patches = validation_patches(validation, self.features, crop, multiple)

        notices = [Notice(f"Boxes: {len(training)} to train on, {len(validation)} for validation.")]
        warnings = [
            f"No box holds any {feature}: the model cannot learn it." for feature in missing
        ]
        if settings.validation and not validation:
            needed = (
                "two tomograms"
                if settings.split == "tomogram"
                else f"{splits.MIN_BOXES} that lie apart"
            )
            warnings.append(
                f"Too few boxes for honest validation (it takes {needed}, with the feature in "
                "several). The scores are on training data only. Smaller boxes would give more."
            )
        if settings.aug_mixup.share and not self._sampler.empty.entries:
            warnings.append("No box is empty, so --aug-mixup has nothing to blend in.")
        if all(any(box.voxels_of(f) for f in self.features) for box in training):
            notices.append(
                Notice("No box is all background. If ice or vacuum lights up, add some.")
            )
        return notices + [Notice(text, warning=True) for text in warnings]

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Batch:
        dice = Dice(self.settings, rngs)
        images, labels, sources = self._to_device(self._sampler.batch(dice))
        card = self.model.card
        voxel_size = card.voxel_size or (1, 1, 1)
        return Batch(
            *augment(images, labels, self.settings, dice, voxel_size, card.planar), sources
        )

    def validation_batches(self) -> Iterator[Batch]:
        return map(self._to_device, self._patches)

    def tally(self, batch: Batch) -> Tensor:
        scored = self.scored if self.network.training else None
        labels = batch.labels[scored.index] if scored else batch.labels
        return self.loss.tally(self.forward(batch.images, scored), labels)

    def patches(self, batch: Batch, predicted: int = 0) -> list[Patch]:
        """All of a batch or, with their predictions, the first few."""
        images, labels, sources = batch.first(predicted)
        found: Any = [None] * len(sources)
        if predicted:
            found = (
                losses.probabilities(self.infer(images), self.model.card.exclusive) > 0.5
            ).byte()

        def by_feature(values: Any) -> dict[str, Any]:
            return (
                {}
                if values is None
                else dict(zip(self.features, values.cpu().numpy(), strict=True))
            )

        return [
            Patch(source, image.cpu().numpy(), by_feature(target), by_feature(prediction))
            for source, image, target, prediction in zip(
                sources, images, labels, found, strict=True
            )
        ]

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
        images, labels = map(self.device.upload, batch[:2])
        return Batch(images, labels, batch.sources)
