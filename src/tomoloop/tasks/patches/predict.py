"""A class for each patch, or a map of classes over a larger image."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.engine.devices import Device, choose_device, is_out_of_memory
from tomoloop.events import Job, Notice, Progress, Written
from tomoloop.io.confusion import Confusion
from tomoloop.io.models import ModelCard
from tomoloop.io.outputs import Existing, require_room_for
from tomoloop.io.pictures import find_pictures, read_picture, stamp_in, write_mask
from tomoloop.io.segmentations import stamp
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, name_of, require_distinct_names
from tomoloop.networks.layers import for_prediction
from tomoloop.settings.images import PatchEvaluateSettings, PatchPredictSettings
from tomoloop.tasks.classification import prediction_row, probabilities, write_predictions
from tomoloop.tasks.model import Model
from tomoloop.tasks.patches.reading import find_labelled, pixels, prepared

BATCH = 128
TABLE = "classes.csv"


@dataclass(frozen=True)
class PatchClassifier:
    card: ModelCard
    network: Any
    device: Device
    digest: str

    @classmethod
    def load(cls, settings: PatchPredictSettings | PatchEvaluateSettings) -> Job["PatchClassifier"]:
        model = yield from Model.load(settings.model, "patches")
        device = choose_device(settings.gpu)
        return cls(model.card, device.place(for_prediction(model.network)), device, model.digest())

    def is_large(self, picture: Volume) -> bool:
        return bool(np.greater(picture.shape, np.multiply(self.card.patch_size or 0, 2)).any())

    def classify(self, picture: Volume) -> NDArray[np.float32]:
        return self._chances(pixels(picture, self.card)[None])[0]

    def map(self, picture: Volume, overlap: float) -> Job[NDArray[np.int32]]:
        """Each pixel gets the class, counted from 1, of the patch whose middle is nearest."""
        image = pixels(picture, self.card)
        size = np.minimum(self.card.patch_size or 0, picture.shape)[1:]
        rows, columns = (
            _starts(n, edge, overlap) for n, edge in zip(picture.shape[1:], size, strict=True)
        )
        windows = [image[:, y : y + size[0], x : x + size[1]] for y in rows for x in columns]
        found, batch = list[int](), BATCH
        while (done := len(found)) < len(windows):
            yield Progress(picture.name, done / len(windows))
            try:
                found.extend(self._chances(torch.stack(windows[done : done + batch])).argmax(1))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or batch == 1:
                    raise
                batch //= 2
                yield Notice(f"Out of memory: going on with batches of {batch}.", warning=True)
        nearest = (
            np.searchsorted((starts[1:] + starts[:-1] + edge) / 2, np.arange(n) + 0.5)
            for starts, edge, n in zip((rows, columns), size, picture.shape[1:], strict=True)
        )
        return np.array(found, np.int32).reshape(len(rows), -1)[np.ix_(*nearest)] + 1

    @torch.no_grad()
    def _chances(self, patches: Tensor) -> NDArray[np.float32]:
        inputs = self.device.lay_out(prepared(patches.to(self.device.handle), self.card))
        return probabilities(self.network(inputs)).cpu().numpy()


def _starts(length: int, edge: int, overlap: float) -> NDArray[np.int64]:
    """Of evenly spaced patches along one axis, from one end to the other."""
    steps = math.ceil((length - edge) / max(1, edge * (1 - overlap)))
    return np.linspace(0, length - edge, steps + 1).round().astype(int)


def predict(settings: PatchPredictSettings) -> Job[BatchResult]:
    def map_of(source: Source) -> Path:
        return settings.output / f"{name_of(source)}__classes.tif"

    sources, table = find_pictures(settings.data), settings.output / TABLE
    maps = set(map(map_of, sources))
    sources = [source for source in sources if source not in maps]
    classifier = yield from PatchClassifier.load(settings)
    rows: list[dict[str, object]] = []
    mapped: list[Source] = []
    classes = classifier.card.features

    def work(source: Source) -> Job[Written]:
        picture, path = read_picture(source), map_of(source)
        if not classifier.is_large(picture):
            rows.append(prediction_row(source, classes, classifier.classify(picture)))
            return Written(picture.name, ())
        require_distinct_names([*mapped, source])
        made = stamp(classifier.digest, (picture.fingerprint(), settings.overlap))
        if due := Existing.given(settings.overwrite).of(picture).is_due(path, made, stamp_in):
            write_mask(path, (yield from classifier.map(picture, settings.overlap)), classes, made)
        mapped.append(source)
        return Written(picture.name, (path,), skipped=not due)

    result = yield from for_each(sources, name_of, work)
    if rows:
        require_room_for(table, settings.overwrite)
        yield from write_predictions(table, rows, result)
    return result


def evaluate(settings: PatchEvaluateSettings) -> Job[Confusion]:
    labelled = find_labelled(settings.data)
    classifier = yield from PatchClassifier.load(settings)
    classes, found = classifier.card.features, list[str]()
    for source, _ in labelled:
        yield Progress("Classifying", len(found) / len(labelled))
        found.append(classes[int(classifier.classify(read_picture(source)).argmax())])
    confusion = Confusion.of([label for _, label in labelled], found, classes)
    if settings.output:
        confusion.write(settings.output / "confusion.csv")
    return confusion
