"""Folders of patches to a trained classifier."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress
from tomoloop.geometry import as_shape
from tomoloop.io.pictures import read_picture
from tomoloop.networks import plan
from tomoloop.ops.augment import Dice, augment
from tomoloop.settings.images import PatchSettings
from tomoloop.tasks import groups
from tomoloop.tasks.cards import new_model
from tomoloop.tasks.classification import Scorer, probabilities, require_classes
from tomoloop.tasks.model import Model
from tomoloop.tasks.patches.reading import find_labelled, pixels, prepared
from tomoloop.tasks.training import Batch, NetworkTask, prepare
from tomoloop.tasks.workbench.perform import perform
from tomoloop.tasks.workbench.pictures import Patch

LARGEST_CROP = 224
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
        self.training, validation = np.flatnonzero(np.logical_not(held)), np.flatnonzero(held)
        self.validation = validation[:: -(-len(validation) // MOST_FOR_VALIDATION) or 1]
        self.scorer = Scorer(settings, model.card.features)
        self.loss, self.metrics = self.scorer.loss, self.scorer.metrics

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Batch:
        images, labels, sources = self._pick([rng.choice(self.training) for rng in rngs])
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

    def _pick(self, indices: Any) -> Batch:
        images, labels = (self.device.upload(part[indices]) for part in self.data[:2])
        return Batch(images.float(), labels, [self.data.sources[index] for index in indices])


def train(settings: PatchSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(trainer_for(settings), settings, stop)


def trainer_for(settings: PatchSettings) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "patches")
    if not settings.data:
        raise TomoloopError("Give --data, a folder with a folder of patches for each class.")
    labelled, pictures = find_labelled(settings.data), list[Any]()
    labels = [label for _, label in labelled]
    classes = require_classes(labels, settings.data[0])
    for source, _ in labelled:
        yield Progress("Reading patches", len(pictures) / len(labelled))
        pictures.append(read_picture(source))
    channels = max(len(picture.channels) or 1 for picture in pictures)
    if parent and settings.resume:
        model = parent
        if classes != model.card.features:
            raise TomoloopError(
                f"These are not the classes that {settings.folder} started with. Start a new run "
                "with --weights."
            )
    else:
        size = as_shape(np.median([picture.shape for picture in pictures], axis=0))
        data = plan.Data(size, channels, len(classes), slices=1)
        crop = as_shape(np.minimum(size, LARGEST_CROP))
        model = new_model(
            settings,
            device,
            parent,
            data,
            crop,
            task="patches",
            features=classes,
            patch_size=size,
            in_colour=any(picture.in_colour for picture in pictures),
        )
    images = torch.cat([prepared(pixels(p, model.card)[None], model.card).half() for p in pictures])
    names = [picture.name for picture in pictures]
    sources = groups.source_images(names, settings.split)
    if len(set(zip(sources, labels, strict=True))) == len(classes):
        # Names such as cat_1 and dog_1 tell the class, not a source.
        sources = groups.source_images(names, "file")
    held = groups.hold_out(sources, settings.validation, settings.split_seed, labels)
    yield groups.describe_split("Patches", held, settings.validation, groups.BY_FILE)
    patches = Batch(images, torch.tensor([classes.index(label) for label in labels]), names)
    task = PatchTask(model, settings, device, patches, held)
    yield task.describe(", ".join(classes))
    return task.trainer()
