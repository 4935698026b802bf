"""Ranking the places in a project where another label would help a model most."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tomoloop.engine.devices import Device, choose_device
from tomoloop.engine.tiling import read_padded
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Failed, Job, Progress, run
from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.labels import IGNORE
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.project.supervision import supervision
from tomoloop.networks.layers import for_prediction
from tomoloop.settings import PredictSettings
from tomoloop.tasks.model import Model
from tomoloop.tasks.segment import boxes
from tomoloop.tasks.tomogram import Tomogram

BLOCK = (48, 256, 256)
VOXEL_BUDGET = 48_000_000  # over the whole project, beyond one block for each tomogram
REASONS = ("uncertain", "unstable under flips", "at odds with the labels", "unlike the rest")
WRONG_LABEL = 4  # times as harmful as a missing one
CROWDING = 0.85  # each suggestion makes its tomogram this much less attractive


@dataclass(frozen=True)
class Suggestion:
    tomogram: str
    centre: Shape
    feature: str
    reason: str


@dataclass(frozen=True)
class _Places:
    """Slice boxes that could be placed, one to a row."""

    tomogram: NDArray[np.int64]
    centre: NDArray[np.float64]
    trouble: NDArray[np.float32]
    """(places, features, the first three REASONS)"""
    supervised: NDArray[np.float32]
    embedding: NDArray[np.float32]


def suggest(
    project: Project, settings: PredictSettings, edge: int, count: int = 20, seed: int = 0
) -> Job[list[Suggestion]]:
    """The best slice boxes of `edge` voxels, best first. Another seed surveys other blocks."""
    assert settings.model
    surveyor = _Surveyor(
        project,
        (yield from Model.load(settings.model, "segment")),
        choose_device(settings.gpu),
        edge,
    )
    entries, rng = project.document.tomograms, np.random.default_rng(seed)
    parts = []
    for number, entry in enumerate(entries):
        try:
            tomogram = surveyor.model.view(Tomogram(project.volume(entry), entry.corrections))
        except USER_ERRORS as error:
            yield Failed(entry.name, str(error))
            continue
        blocks = _blocks(entry, tomogram, VOXEL_BUDGET // len(entries), rng)
        for index, block in enumerate(blocks):
            yield Progress(
                "Looking for places to label", (number + index / len(blocks)) / len(entries)
            )
            parts.append(surveyor.survey(number, entry, tomogram, block))
    if not parts:
        return []
    places = _Places(**{k: np.concatenate([vars(p)[k] for p in parts]) for k in vars(parts[0])})
    boxed = {name for entry in entries for box in entry.boxes for name in box.features}
    turns = [n for n, name in enumerate(surveyor.features) if name in boxed]
    return [
        Suggestion(
            entries[places.tomogram[place]].name,
            as_shape(places.centre[place]),
            surveyor.features[feature],
            REASONS[reason],
        )
        for place, feature, reason in _rank(
            places, turns or range(len(surveyor.features)), edge, count
        )
    ]


def _blocks(
    entry: TomogramEntry, tomogram: Tomogram, budget: int, rng: np.random.Generator
) -> list[Region]:
    """Native blocks to survey: at random, but with one that is annotated, to compare with."""
    whole = Region.of(tomogram.shape)
    size = as_shape(np.ceil(np.divide(whole.shape, np.ceil(np.divide(whole.shape, BLOCK)))))
    blocks = [tomogram.to_native(block) for block in boxes.cover(whole, size)]
    blocks = [blocks[index] for index in rng.permutation(len(blocks))]
    known = [block for block in blocks if any((box.region & block).size for box in entry.boxes)]
    count = max(1, budget // Region.of(size).size)
    return list(dict.fromkeys(known[: (count + 2) // 3] + blocks))[: count + bool(known)]


class _Surveyor:
    def __init__(self, project: Project, model: Model, device: Device, edge: int) -> None:
        self.project, self.edge = project, edge
        self.model, self.device = model, device
        self.features = self.model.card.features
        quick = self.model.quick_predictor(self.device, tta=2)
        # Averaging p and p² over the orientations gives their spread as well as their mean.
        self.predictor = replace(
            quick, finish=lambda *out: torch.cat([p := quick.finish(*out), p * p], 1)
        )
        self.encoder = self.device.place(for_prediction(self.model.network))

    @torch.no_grad()
    def survey(
        self, number: int, entry: TomogramEntry, tomogram: Tomogram, block: Region
    ) -> _Places:
        mean, squares = run(self.predictor.region(tomogram, block, "")).chunk(2)
        labels = self._labels(entry, block)
        supervised = (labels != IGNORE).float()
        uncertain = (4 * mean * (1 - mean)).square_() * (1 - supervised)
        unstable = (4 * (squares - mean * mean)).clamp_(min=0) * (1 - supervised)
        # Errors at a label's edge are the painter's hand; confident ones are worth a look.
        at_odds = ((mean - labels).abs_() > 0.9) * supervised * WRONG_LABEL

        size = np.minimum(self.edge, block.shape[1:])
        step = np.maximum(1, size // 4)

        def by_place(values: Tensor) -> NDArray[np.float32]:
            cells = functional.avg_pool2d(values, step.tolist())
            return functional.avg_pool2d(cells, (size // step).tolist(), 1).numpy()

        trouble = np.stack([by_place(values) for values in (uncertain, unstable, at_odds)], axis=1)
        grid = np.indices(trouble.shape[2:]).reshape(3, -1).T
        centres = grid * (1, *step) + (0, *size // 2) + block.start
        return _Places(
            np.full(len(centres), number),
            centres,
            np.moveaxis(trouble.reshape(*trouble.shape[:2], -1), -1, 0),
            by_place(supervised).max(0).ravel(),
            self._embed(tomogram, block, centres),
        )

    def _labels(self, entry: TomogramEntry, block: Region) -> Tensor:
        labels = np.full((len(self.features), *block.shape), IGNORE, np.uint8)
        for feature in self.project.document.features:
            if feature.name in self.features:
                mask = supervision(self.project.paint(entry), entry.boxes, feature)
                labels[self.features.index(feature.name)] = mask.read(block)
        return torch.from_numpy(labels)

    def _embed(
        self, tomogram: Tomogram, block: Region, centres: NDArray[np.float64]
    ) -> NDArray[np.float32]:
        window = tomogram.from_native(block).aligned(self.encoder.multiple)
        x = self.device.lay_out(read_padded(tomogram, window, window)[None].to(self.device.handle))
        with self.device.autocast(self.device.training_dtype):
            cells = self.encoder.embed(x)[0].float().cpu()
        cells = functional.normalize(functional.avg_pool2d(cells, 3, 1, 1), dim=0)
        on_grid = centres * np.divide(tomogram.shape, tomogram.native_shape) - window.start
        z, y, x_index = (on_grid // self.encoder.multiple).astype(int).T
        return cells.numpy()[:, z, y, x_index].T


def _rank(
    places: _Places, turns: Sequence[int], edge: int, count: int
) -> list[tuple[int, int, int]]:
    """Greedily, features in turn. A choice makes its neighbours and its likes less attractive."""
    doubt = places.trouble.sum(axis=2)
    doubt /= doubt.max(axis=0) + 1e-9
    known = places.embedding[places.supervised > 0.5]
    distance = np.ones(len(doubt))
    if len(known):
        distance = 1 - (places.embedding @ known[:: 1 + len(known) // 256].T).max(axis=1)
    typical = np.quantile(distance, 0.9) + 1e-9
    weight = np.ones(len(doubt))
    chosen: list[tuple[int, int, int]] = []
    for turn in range(count):
        feature = turns[turn % len(turns)]
        novelty = np.clip(distance / typical, 0, 1.5) * (1 - places.supervised)
        score = weight * (doubt[:, feature] + 0.1 * novelty) * (1 + novelty)
        if score[best := int(score.argmax())] <= 0:
            break
        strange = 0.1 * novelty[best] > doubt[best, feature]
        chosen.append(
            (best, feature, 3 if strange else int(places.trouble[best, feature].argmax()))
        )
        same = places.tomogram == places.tomogram[best]
        near = (
            np.abs(places.centre - places.centre[best]) < (edge / 6, edge * 0.75, edge * 0.75)
        ).all(1)
        weight *= np.where(same, np.where(near, 0, CROWDING), 1)
        distance = np.minimum(distance, 1 - places.embedding @ places.embedding[best])
    return chosen
