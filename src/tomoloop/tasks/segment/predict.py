"""Running a model over tomograms, into files or arrays."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.batch import BatchResult, for_each, protect_inputs
from tomoloop.engine.devices import choose_device
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Preview, Written
from tomoloop.geometry import Region
from tomoloop.io.arrays import release, turned_about_x
from tomoloop.io.atomic import staged
from tomoloop.io.mrc import new_mrc
from tomoloop.io.project.folder import Project
from tomoloop.io.segmentations import FULL_SCALE, segmentation_path
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import (
    Source,
    find_volumes,
    name_of,
    open_source,
    read_volume,
    require_distinct_names,
)
from tomoloop.settings import PredictSettings, ReadSettings, SegmentSettings
from tomoloop.tasks.segment.model import Model
from tomoloop.tasks.steering import View
from tomoloop.tasks.tomogram import Tomogram, with_true_voxel_size

# Which of the results that already exist may be replaced.
Replace = Literal["none", "outdated", "all"]


class Segmenter:
    """A model that is loaded and ready on its device."""

    def __init__(self, settings: PredictSettings) -> None:
        self.settings = settings
        self.device = choose_device(settings.gpu)
        self.model = Model.load(settings.model)
        self.features = self.model.select(settings.features)
        self.predictor = self.model.predictor(self.device, settings.tta)
        self._recipe = self.model.digest(), self.model.card.voxel_size, settings.tta

    def announce(self) -> Notice:
        device = self.device.describe(self.device.prediction_dtype)
        return Notice(f"Segmenting {', '.join(self.features)} on {device}.")

    def paths(self, folder: Path, name: str) -> dict[str, Path]:
        return {feature: segmentation_path(folder, name, feature) for feature in self.features}

    def fill(
        self, volume: Volume, fixes: ReadSettings, outputs: dict[str, NDArray[Any]]
    ) -> Job[None]:
        """Write each feature's probability into its array, on the scale of the array's type."""
        tomogram = Tomogram(volume, fixes, self.model.card.voxel_size)
        yield from tomogram.notices()
        if fixes.rotate_x:
            outputs = {feature: turned_about_x(array) for feature, array in outputs.items()}

        def store(region: Region, probabilities: Tensor) -> None:
            for feature, array in outputs.items():
                channel = self.model.card.features.index(feature)
                array[region.index] = encode(probabilities[channel], array.dtype)
                release(array)

        yield from self.predictor.run(tomogram, store, volume.name, tile=self.settings.tile)

    def write(
        self, volume: Volume, fixes: ReadSettings, folder: Path, dtype: str, existing: Replace
    ) -> Job[Written]:
        volume, paths = with_true_voxel_size(volume, fixes), self.paths(folder, volume.name)
        # All that decides a result, so that a finished one can be told from a stale one.
        recipe = self._recipe, volume.fingerprint(), volume.voxel_size, fixes.invert, fixes.rotate_x
        like = replace(
            volume, stamp=hashlib.sha256(repr((recipe, dtype)).encode()).hexdigest()[:32]
        )
        due = {feature: path for feature, path in paths.items() if _is_due(path, like, existing)}
        if due:
            with ExitStack() as files:
                partials = {f: files.enter_context(staged(path)) for f, path in due.items()}
                outputs = {
                    f: files.enter_context(new_mrc(p, like, dtype)) for f, p in partials.items()
                }
                yield from self.fill(volume, fixes, outputs)
        return Written(volume.name, tuple(paths.values()), skipped=not due)


def encode(probabilities: Tensor, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not probabilities.sum().isfinite():
        raise TomoloopError("The model gives NaN. Train it again, with a lower --learning-rate.")
    if dtype.kind == "f":
        return probabilities.clamp(0, 1).cpu().numpy()
    return probabilities.mul(FULL_SCALE[dtype.name]).add_(0.5).byte().cpu().numpy()


def predict(volume: Volume, settings: PredictSettings) -> Job[dict[str, NDArray[np.float32]]]:
    segmenter = Segmenter(settings)
    yield segmenter.announce()
    outputs = {feature: np.empty(volume.shape, np.float32) for feature in segmenter.features}
    yield from segmenter.fill(volume, settings, outputs)
    return outputs


def segment(settings: SegmentSettings) -> Job[BatchResult]:
    sources = find_volumes(settings.data)
    require_distinct_names(sources)
    segmenter = Segmenter(settings)
    outputs = (segmenter.paths(settings.output, name_of(source)) for source in sources)
    protect_inputs(sources, [path for paths in outputs for path in paths.values()])
    existing: Replace = "all" if settings.overwrite else "none"

    def work(source: Source) -> Job[Written]:
        volume = open_source(source)
        return segmenter.write(volume, settings, settings.output, settings.format, existing)

    yield segmenter.announce()
    return (yield from for_each(sources, name_of, work))


def segment_project(
    project: Project, names: Sequence[str], run: str, settings: PredictSettings
) -> Job[BatchResult]:
    segmenter, folder = Segmenter(settings), project.results_folder(run)

    def work(name: str) -> Job[Written]:
        entry = project.document.tomogram(name)
        return segmenter.write(project.volume(entry), entry.corrections, folder, "int8", "outdated")

    yield segmenter.announce()
    return (yield from for_each(names, str, work))


def segment_view(project: Project, view: View, settings: PredictSettings) -> Job[None]:
    """Exactly what `segment` would write there, as a preview."""
    segmenter, entry = Segmenter(settings), project.document.tomogram(view.tomogram)
    card = segmenter.model.card
    tomogram = Tomogram(project.volume(entry), entry.corrections, card.voxel_size)
    probabilities = yield from segmenter.predictor.region(tomogram, view.region, entry.name)
    values = encode(probabilities, np.dtype(np.int8))
    yield Preview(entry.name, view.region.start, dict(zip(card.features, values, strict=True)))


def _is_due(path: Path, like: Volume, existing: Replace) -> bool:
    if existing == "all" or not path.exists():
        return True
    try:
        stamp = read_volume(path).stamp
    except TomoloopError:
        return True  # It is unreadable, so replacing it loses nothing.
    if stamp != like.stamp and existing == "none":
        raise TomoloopError(
            f"{path} exists, but is not from this model, tomogram and settings. "
            "Replace it with --overwrite, or choose another --output."
        )
    return stamp != like.stamp
