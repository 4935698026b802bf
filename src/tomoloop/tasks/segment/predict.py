"""Running a model over tomograms, into files or arrays."""

import hashlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.batch import BatchResult, for_each, protect_inputs
from tomoloop.engine.devices import choose_device
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Written
from tomoloop.geometry import Region
from tomoloop.io.atomic import staged
from tomoloop.io.mrc import new_mrc
from tomoloop.io.segmentations import FULL_SCALE, segmentation_path
from tomoloop.io.volume import Volume, turned_about_x
from tomoloop.io.volumes import (
    Source,
    find_volumes,
    name_of,
    open_source,
    read_volume,
    require_distinct_names,
)
from tomoloop.settings import PredictSettings, SegmentSettings
from tomoloop.tasks.segment.model import Model
from tomoloop.tasks.tomogram import Tomogram, with_true_voxel_size


class Segmenter:
    """A model that is loaded and ready on its device."""

    def __init__(self, settings: PredictSettings) -> None:
        self.settings = settings
        self.device = choose_device(settings.gpu)
        self.model = Model.load(settings.model)
        self.features = self.model.select(settings.features)
        self.predictor = self.model.predictor(self.device, settings.tta)

    def announce(self) -> Notice:
        device = self.device.describe(self.device.prediction_dtype)
        return Notice(f"Segmenting {', '.join(self.features)} on {device}.")

    def fill(self, volume: Volume, outputs: dict[str, NDArray[Any]]) -> Job[None]:
        """Write each feature's probability into its array, on the scale of the array's type."""
        tomogram = Tomogram(volume, self.settings, self.model.card.voxel_size)
        yield from tomogram.notices()
        if self.settings.rotate_x:
            outputs = {feature: turned_about_x(array) for feature, array in outputs.items()}

        def store(region: Region, probabilities: Tensor) -> None:
            for feature, array in outputs.items():
                array[region.index] = self.encode(probabilities, feature, array.dtype)

        yield from self.predictor.run(tomogram, store, volume.name, tile=self.settings.tile)

    def encode(self, probabilities: Tensor, feature: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        values = probabilities[self.model.card.features.index(feature)]
        if not values.sum().isfinite():
            raise TomoloopError(f"The model {self.settings.model} gives NaN. Train it again.")
        if dtype.kind == "f":
            return values.clamp(0, 1).cpu().numpy()
        return values.mul(FULL_SCALE[dtype.name]).add_(0.5).byte().cpu().numpy()

    def stamp(self, volume: Volume, dtype: str) -> str:
        """A digest of all that decides a result, which tells a finished one from a stale one."""
        settings = self.settings
        model = self.model.digest(), self.model.card.voxel_size
        options = settings.tta, settings.invert, settings.rotate_x, dtype
        recipe = repr((model, volume.fingerprint(), volume.voxel_size, options))
        return hashlib.sha256(recipe.encode()).hexdigest()[:32]


def predict(volume: Volume, settings: PredictSettings) -> Job[dict[str, NDArray[np.float32]]]:
    segmenter = Segmenter(settings)
    yield segmenter.announce()
    outputs = {feature: np.empty(volume.shape, np.float32) for feature in segmenter.features}
    yield from segmenter.fill(volume, outputs)
    return outputs


def segment(settings: SegmentSettings) -> Job[BatchResult]:
    sources = find_volumes(settings.data)
    require_distinct_names(sources)
    segmenter = Segmenter(settings)

    def paths_for(source: Source) -> dict[str, Path]:
        return {
            f: segmentation_path(settings.output, name_of(source), f) for f in segmenter.features
        }

    protect_inputs(sources, [path for source in sources for path in paths_for(source).values()])

    def work(source: Source) -> Job[Written]:
        volume, paths = with_true_voxel_size(open_source(source), settings), paths_for(source)
        like = replace(volume, stamp=segmenter.stamp(volume, settings.format))
        due = {f: p for f, p in paths.items() if settings.overwrite or not _finished(p, like)}
        if due:
            with ExitStack() as files:
                partials = {f: files.enter_context(staged(path)) for f, path in due.items()}
                outputs = {
                    feature: files.enter_context(new_mrc(partial, like, settings.format))
                    for feature, partial in partials.items()
                }
                yield from segmenter.fill(volume, outputs)
        return Written(volume.name, tuple(paths.values()), skipped=not due)

    yield segmenter.announce()
    return (yield from for_each(sources, work))


def _finished(path: Path, like: Volume) -> bool:
    if not path.exists():
        return False
    try:
        stamp = read_volume(path).stamp
    except TomoloopError:
        return False  # Unreadable, so replacing it loses nothing.
    if stamp != like.stamp:
        raise TomoloopError(
            f"{path} exists, but is not from this model, tomogram and settings. "
            "Replace it with --overwrite, or choose another --output."
        )
    return True
