"""Nuclei as a task of the training loop."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tomoloop.engine.devices import Device
from tomoloop.geometry import Region, as_shape
from tomoloop.io.labels import IGNORE
from tomoloop.ops import flows, instances, losses
from tomoloop.ops.augment import Dice, augment
from tomoloop.settings.images import NucleiSettings
from tomoloop.tasks.groups import thinned
from tomoloop.tasks.model import Model
from tomoloop.tasks.nuclei.slides import OUTSIDE, Slide
from tomoloop.tasks.training import Batch, NetworkTask
from tomoloop.tasks.workbench.pictures import Patch

FLOW_SCALE = 5.0  # the length of a predicted flow
VALIDATION_EDGE, VALIDATION_PATCHES = 256, 32
COLUMNS = losses.SQUARED_LOGITS + 1


class NucleiTask(NetworkTask):
    """The network gives two flows, the logit of a nucleus, and those of the exclusive types.

    A tally has rows for the flows, the matches, the nuclei and each type.
    """

    best_by, score = "pq", "recall"

    def __init__(
        self,
        model: Model,
        settings: NucleiSettings,
        device: Device,
        training: Sequence[Slide],
        validation: Sequence[Slide],
    ) -> None:
        super().__init__(model, settings, device)
        self.slides, self.types = training, model.card.features
        self.typical_shape = as_shape(np.median([one.shape for one in training], axis=0))
        areas = [one.masks.size for one in training]
        self._chances = np.divide(areas, sum(areas))
        self._nuclei = losses.Loss(settings.model_copy(update={"class_weights": {}}), ["nucleus"])
        self._types = losses.Loss(settings, self.types, exclusive=True)
        edge = (1, VALIDATION_EDGE, VALIDATION_EDGE)
        parts = [(one, part) for one in validation for part in Region.of(one.shape).tiles(edge)]
        self._held_out = thinned(parts, VALIDATION_PATCHES)

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Batch:
        chosen = [self.slides[rng.choice(len(self.slides), p=self._chances)] for rng in rngs]
        crops, size = [], self.model.card.crop
        # Edges would be seen seldom if the crop had to lie inside from the start.
        margin = np.multiply(size, 0.3)
        for slide, rng in zip(chosen, rngs, strict=True):
            centre = margin + rng.random(3) * (slide.shape - 2 * margin)
            crops.append(slide.read(Region.around(centre, size).moved_into(slide.shape)))
        images, masks = (self.device.upload(torch.stack(part)) for part in zip(*crops, strict=True))
        dice = Dice(self.settings, rngs)
        images, masks = augment(images, masks, self.settings, dice, planar=True, outside=OUTSIDE)
        return Batch(images, masks, [slide.name for slide in chosen])

    def validation_batches(self) -> Iterator[Batch]:
        for slide, part in self._held_out:
            least = as_shape(np.maximum(part.shape, self.model.card.crop))
            size = Region.of(least).aligned(self.network.multiple).shape
            region = Region.of(size, part.start).moved_into(slide.shape)
            image, masks = (one[None].to(self.device.handle) for one in slide.read(region, part))
            yield Batch(image, masks, [slide.name])

    def tally(self, batch: Batch) -> Tensor:
        output = self.forward(batch.images).float()
        numbers, known = batch.labels[:, 0, 0], batch.labels[:, :1] != OUTSIDE
        # From the masks as augmentation left them, so that the two cannot disagree.
        wanted = FLOW_SCALE * flows.flows_of(numbers)[:, :, None]
        sums = output.new_zeros(2, COLUMNS)
        sums[0, 0], sums[0, 1] = ((output[:, :2] - wanted).square() * known).sum(), 2 * known.sum()
        if not self.network.training:
            found = self._follow(output, known)
            for true, one in zip(numbers.clamp(min=0).cpu().numpy(), found, strict=True):
                matches = instances.compare(true, one)[0]
                sums[1, :2] += sums.new_tensor(
                    [2 * sum(matches.ious), matches.true + matches.found]
                )
        inside, types = self._labels(batch.labels)
        nuclei = self._nuclei.tally(output[:, 2:3], inside)
        rows = (
            sums,
            functional.pad(nuclei, (0, COLUMNS - nuclei.shape[1])),
            self._types.tally(output[:, 3:], types),
        )
        return torch.cat(rows)

    def loss(self, tally: Tensor) -> Tensor:
        flow: Tensor = self.settings.flow * tally[0, 0] / tally[0, 1]
        return flow + self._nuclei(tally[2:3]) + self._types(tally[3:])

    def metrics(self, tally: Tensor) -> dict[str, float]:
        precision, recall = losses.precision_recall(tally[2:3])
        quality = {"pq": (tally[1, 0] / tally[1, 1]).item()} if tally[1, 1] else {}
        return {"precision": precision.item(), "recall": recall.item(), **quality}

    def patches(self, batch: Batch, predicted: int = 0) -> list[Patch]:
        images, masks, sources = batch.first(predicted)
        found: Any = [()] * len(sources)
        if predicted:
            chances = losses.probabilities(self.infer(images)[:, 3:], exclusive=True)
            found = (chances > 0.4).byte().cpu().numpy()

        def by_type(layers: Any) -> dict[str, Any]:
            return dict(zip(self.types, layers, strict=False))

        targets = self._labels(masks)[1].cpu().numpy()
        rows = zip(sources, images.cpu().numpy(), targets, found, strict=True)
        return [Patch(name, image, by_type(true), by_type(one)) for name, image, true, one in rows]

    def _follow(self, output: Tensor, known: Tensor) -> NDArray[np.int32]:
        return flows.follow(
            output[:, :2, 0] / FLOW_SCALE,
            (output[:, 2, 0] > 0) & known[:, 0, 0],
            self.model.card.min_area or 1,
        )

    def _labels(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Of nuclei, and of each type."""
        numbers, types = masks[:, :1], masks[:, 1:]
        values = torch.arange(1, len(self.types) + 1, device=masks.device).view(-1, 1, 1, 1)
        inside = (numbers > 0).byte().masked_fill_(numbers == OUTSIDE, IGNORE)
        return inside, (types == values).byte().masked_fill_((numbers != 0) & (types <= 0), IGNORE)
