"""Scoring segmentations against reference labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomoloop.engine.threads import together
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, as_shape
from tomoloop.io.arrays import Voxels, release
from tomoloop.io.labels import LabelVolume, files_of_feature, pair_labels
from tomoloop.io.segmentations import LABEL_MAP, STAMP_HALF, probability, split_name
from tomoloop.io.volume import require_same_shape
from tomoloop.io.volumes import Source, find_volumes, name_of, open_source, require_distinct_names
from tomoloop.ops import metrics
from tomoloop.settings import EvaluateSettings
from tomoloop.tasks.segment.report import Evaluation, Score

TILE = (48, 96, 512)  # small enough for a processor's cache
MOST_THREADS = 8


@dataclass(frozen=True)
class _Case:
    tomogram: str
    feature: str
    prediction: Source
    labels: Source


def evaluate(settings: EvaluateSettings) -> Job[Evaluation]:
    cases = yield from _pair(settings)
    histograms = []
    opened: dict[Source, LabelVolume] = {}
    for case in cases:
        yield Notice(f"{case.prediction} + {case.labels}")
        prediction = open_source(case.prediction)
        labels = opened.get(case.labels) or LabelVolume.read(case.labels)
        require_same_shape(labels.volume, prediction)
        opened = {case.labels: labels}
        mask = labels.mask(case.feature, settings)
        label = f"{case.tomogram} {case.feature}"
        histograms.append(
            (yield from compare(probability(prediction), mask, settings.tolerance, label))
        )
    scores = [Score.of(c.tomogram, c.feature, h) for c, h in zip(cases, histograms, strict=True)]
    pooled = {
        feature: Score.of(
            None,
            feature,
            sum(h for c, h in zip(cases, histograms, strict=True) if c.feature == feature),
        )
        for feature in dict.fromkeys(case.feature for case in cases)
    }
    for feature in (f for f, score in pooled.items() if np.isnan(score.plain.recall).all()):
        yield Notice(f"The labels hold no {feature}. Check their values against --classes.", True)
    evaluation = Evaluation(settings.tolerance, scores, pooled)
    if settings.output:
        evaluation.write(settings.output)
    return evaluation


def compare(
    predicted: Voxels, mask: Voxels, tolerance: float, label: str
) -> Job[NDArray[np.int64]]:
    """The histograms of `metrics.count` for a whole volume, tile by tile."""
    whole, counts = Region.of(mask.shape), list[NDArray[np.int64]]()
    tiles = whole.tiles(as_shape(np.maximum(TILE, 8 * int(tolerance))))

    def count(tile: Region) -> Job[None]:
        window = tile.grown(int(tolerance)) & whole
        core = tile.within(window)
        counts.append(metrics.count(predicted[window.index], mask[window.index], tolerance, core))
        yield Progress(label, len(counts) / len(tiles))

    yield from together(list(map(count, tiles)), min(MOST_THREADS, os.cpu_count() or 1))
    release(predicted)
    release(mask)
    return np.asarray(np.sum(counts, axis=0))


def _pair(settings: EvaluateSettings) -> Job[list[_Case]]:
    if not settings.labels:
        raise TomoloopError("Give the reference labels with --labels.")
    predictions, files = find_volumes(settings.prediction), find_volumes(settings.labels)
    require_distinct_names(predictions)
    groups: dict[str, list[Source]] = {}
    for source in predictions:
        groups.setdefault(_feature_of(source, settings.features), []).append(source)
    if len(groups) > 1 and LABEL_MAP not in settings.features:
        groups.pop(LABEL_MAP, None)  # The probabilities beside it say the same, and more.

    wanted = settings.features or list(groups)
    if not settings.features and len(groups) > 1:
        wanted = [f for f in groups if files_of_feature(files, f, list(groups))] or wanted
    if absent := [feature for feature in wanted if feature not in groups]:
        if len(absent) == len(wanted):
            raise TomoloopError(
                f"The predictions are of {', '.join(groups)}, not of {', '.join(wanted)}. "
                "Use their names in --feature or --classes."
            )
        yield Notice(f"There is no prediction of {', '.join(absent)}.", warning=True)
        wanted = [feature for feature in wanted if feature in groups]
    if skipped := [feature for feature in groups if feature not in wanted]:
        yield Notice(f"Not scored, for lack of labels: {', '.join(skipped)}.")

    cases: list[_Case] = []
    for feature in wanted:
        tomograms = [split_name(name_of(source))[0] for source in groups[feature]]
        stand_ins = [
            replace(open_source(source), name=name)
            for source, name in zip(groups[feature], tomograms, strict=True)
        ]
        if len({one.stamp[:STAMP_HALF] for one in stand_ins if one.stamp}) > 1:
            yield Notice(f"The predictions of {feature} are from different models.", warning=True)
        partners = pair_labels(stand_ins, files, feature, list(groups), settings)
        cases += map(_Case, tomograms, [feature] * len(partners), groups[feature], partners)
    if unused := [str(file) for file in files if all(file != case.labels for case in cases)]:
        yield Notice(
            f"Labels without a prediction: {len(unused)}, such as {unused[0]}.", warning=True
        )
    return sorted(cases, key=lambda case: str(case.labels))


def _feature_of(source: Source, features: Sequence[str]) -> str:
    if named := split_name(name_of(source))[1]:
        return named
    if len(features) > 1:
        raise TomoloopError(
            f"It is unclear which of {', '.join(features)} {source} shows. "
            "Name it <tomogram>__<feature>, or give one feature."
        )
    return features[0] if features else "feature"
