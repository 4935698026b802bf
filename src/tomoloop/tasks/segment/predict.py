"""The jobs that segment: arrays, files, a project or a view of one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Job, Preview, Written
from tomoloop.io.outputs import REPLACE_OUTDATED, Existing, protect_inputs
from tomoloop.io.project.folder import Project
from tomoloop.io.segmentations import split_name
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import (
    Source,
    find_volumes,
    name_of,
    open_source,
    require_distinct_names,
)
from tomoloop.settings import PredictSettings, SegmentSettings
from tomoloop.tasks.segment.segmenter import Segmenter, encode
from tomoloop.tasks.steering import View
from tomoloop.tasks.tomogram import Tomogram


def predict(volume: Volume, settings: PredictSettings) -> Job[dict[str, NDArray[np.float32]]]:
    segmenter, tomogram = (yield from Segmenter(settings).load()), Tomogram(volume, settings)
    yield from tomogram.notices()
    outputs: dict[str, NDArray[Any]] = {
        feature: np.empty(volume.shape, np.int16 if one.is_label_map(feature) else np.float32)
        for one in segmenter.loaded
        for feature in one.features
    }
    for one in segmenter.loaded:
        yield from segmenter.fill(one, tomogram, settings, {f: outputs[f] for f in one.features})
    return outputs


def segment(settings: SegmentSettings) -> Job[BatchResult]:
    sources = _without_results(find_volumes(settings.data))
    require_distinct_names(sources)
    existing = Existing.given(settings.overwrite)
    segmenter = yield from Segmenter(settings, len(sources)).load()
    outputs = (segmenter.paths(settings.output, name_of(source)) for source in sources)
    protect_inputs(sources, [path for paths in outputs for path in paths.values()])

    def work(source: Source) -> Job[Written]:
        volume = open_source(source)
        return segmenter.write(volume, settings, settings.output, settings.format, existing)

    return (
        yield from for_each(sources, name_of, work, settings.output, segmenter.device.files_at_once)
    )


def segment_project(
    project: Project, names: Sequence[str], run: str, settings: PredictSettings
) -> Job[BatchResult]:
    segmenter = yield from Segmenter(settings, len(names)).load()
    folder = project.results_folder(run)

    def work(name: str) -> Job[Written]:
        entry = project.document.tomogram(name)
        return segmenter.write(
            project.volume(entry), entry.corrections, folder, "int8", REPLACE_OUTDATED
        )

    return (yield from for_each(names, str, work, folder, segmenter.device.files_at_once))


def segment_view(project: Project, view: View, settings: PredictSettings) -> Job[None]:
    """Exactly what `segment` would write there, as a preview."""
    (one,) = (yield from Segmenter(settings).load()).loaded
    entry, card = project.document.tomogram(view.tomogram), one.model.card
    tomogram = one.model.view(Tomogram(project.volume(entry), entry.corrections))
    probabilities = yield from one.predictor.region(tomogram, view.region, entry.name)
    values = encode(probabilities, np.dtype(np.int8))
    yield Preview(entry.name, view.region.start, dict(zip(card.features, values, strict=True)))


def _without_results(sources: list[Source]) -> list[Source]:
    """Where results are written beside their tomograms, a rerun finds those too."""
    names = {name_of(source) for source in sources}

    def is_result(source: Source) -> bool:
        tomogram, feature = split_name(name_of(source))
        with suppress(*USER_ERRORS):
            return bool(feature and tomogram in names and open_source(source).stamp)
        return False

    return [source for source in sources if not is_result(source)]
