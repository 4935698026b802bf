"""Loaded models, and writing what they make of a tomogram."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.devices import choose_device
from tomoloop.engine.predict import Predictor
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Written
from tomoloop.geometry import Region
from tomoloop.io import library
from tomoloop.io.arrays import release, turned_about_x
from tomoloop.io.atomic import staged
from tomoloop.io.mrc import new_mrc
from tomoloop.io.outputs import Existing
from tomoloop.io.runs import RunFolder
from tomoloop.io.segmentations import FULL_SCALE, LABEL_MAP, segmentation_path, stamp
from tomoloop.io.volume import Volume
from tomoloop.settings import PredictSettings, ReadSettings
from tomoloop.tasks.model import Model, require_finite
from tomoloop.tasks.tomogram import Tomogram, with_true_voxel_size


@dataclass(frozen=True, eq=False)
class Loaded:
    """A model on its device, and the features that are wanted of it."""

    model: Model
    features: list[str]
    predictor: Predictor
    digest: str
    recipe: object

    def is_label_map(self, feature: str) -> bool:
        return self.model.card.exclusive and feature == LABEL_MAP


class Segmenter:
    """One or more models. They share each tomogram's opening, checks and normalisation."""

    def __init__(self, settings: PredictSettings, volumes: int = 1) -> None:
        self.settings, self.volumes = settings, volumes
        self.device = choose_device(settings.gpu)
        self.loaded: list[Loaded] = []

    def load(self) -> Job[Self]:
        settings = self.settings
        if settings.model:
            self._add((yield from Model.load(settings.model, "segment")), settings.features)
        else:
            for name in dict.fromkeys(settings.features):
                self._add((yield from _from_the_library(name)), [])
        if len(set(self.features)) < len(self.features):
            raise TomoloopError("Two of these models segment the same feature. Run them apart.")
        device = self.device.describe(self.device.prediction_dtype)
        yield Notice(f"Segmenting {', '.join(self.features)} on {device}.")
        for card in (one.model.card for one in self.loaded if one.is_label_map(one.features[-1])):
            values = ", ".join(f"{n}={name}" for n, name in enumerate(card.features, 1))
            yield Notice(f"The label map has the values {values}.")
        return self

    def _add(self, model: Model, features: Sequence[str]) -> None:
        settings, card = self.settings, model.card
        predictor = model.predictor(
            self.device, settings.tta, settings.tile, settings.overlap, self.volumes, settings.xla
        )
        digest = model.digest()
        recipe: list[object] = [card.voxel_size, card.normalization, settings.tta]
        if not card.sees_locally or card.normalization == "local":
            recipe += [settings.tile, settings.overlap]
        # The predictor has its own copy of the weights.
        model.network.to("meta")
        outputs = model.select(features)
        if card.exclusive and not features:
            outputs.append(LABEL_MAP)
        self.loaded.append(Loaded(model, outputs, predictor, digest, recipe))

    @property
    def features(self) -> list[str]:
        return [feature for one in self.loaded for feature in one.features]

    def paths(self, folder: Path, name: str) -> dict[str, Path]:
        return {feature: segmentation_path(folder, name, feature) for feature in self.features}

    def fill(
        self,
        one: Loaded,
        tomogram: Tomogram,
        fixes: ReadSettings,
        outputs: dict[str, NDArray[Any]],
    ) -> Job[None]:
        """Write each feature's probability into its array, on the scale of the array's type."""
        view = one.model.view(tomogram)
        yield from view.resampling_notice()
        if fixes.rotate_x:
            outputs = {feature: turned_about_x(array) for feature, array in outputs.items()}

        def store(region: Region, probabilities: Tensor) -> None:
            for feature, array in outputs.items():
                if one.is_label_map(feature):
                    background = 1 - probabilities.sum(0, keepdim=True)
                    array[region.index] = (
                        torch.cat([background, probabilities]).max(0).indices.cpu()
                    )
                else:
                    channel = one.model.card.features.index(feature)
                    array[region.index] = encode(probabilities[channel], array.dtype)
                release(array)

        yield from one.predictor.run(view, store, view.volume.name)

    def write(
        self, volume: Volume, fixes: ReadSettings, folder: Path, dtype: str, existing: Existing
    ) -> Job[Written]:
        volume, paths = with_true_voxel_size(volume, fixes), self.paths(folder, volume.name)
        # All that decides a result, so that a finished one can be told from a stale one.
        place = volume.voxel_size, volume.origin, volume.first_index
        source = volume.fingerprint(), place, fixes.invert, fixes.rotate_x, dtype
        existing, work = existing.of(volume), []
        for one in self.loaded:
            due = {}
            for feature in one.features:
                holding = LABEL_MAP if one.is_label_map(feature) else ""
                like = replace(volume, stamp=stamp(one.digest, (one.recipe, source), holding))
                if existing.is_due(paths[feature], like.stamp):
                    due[feature] = like, "int16" if holding else dtype
            work += [(one, due)] if due else []
        if not work:
            return Written(volume.name, tuple(paths.values()), skipped=True)
        tomogram = Tomogram(volume, fixes)
        yield from tomogram.notices()
        for one, due in work:
            with ExitStack() as files:
                partials = {feature: files.enter_context(staged(paths[feature])) for feature in due}
                outputs = {f: files.enter_context(new_mrc(p, *due[f])) for f, p in partials.items()}
                yield from self.fill(one, tomogram, fixes, outputs)
        return Written(volume.name, tuple(paths.values()))


def _from_the_library(name: str) -> Job[Model]:
    if RunFolder(Path(name), name).weights.exists() and name not in (yield from library.entries()):
        raise TomoloopError(f"{name} is a run folder here. Give it as --model {name}.")
    return Model.of(*(yield from library.load_named(name)), "segment")


def encode(probabilities: Tensor, dtype: np.dtype[Any]) -> NDArray[Any]:
    require_finite(probabilities)
    if dtype.kind == "f":
        return probabilities.clamp(0, 1).cpu().numpy()
    return probabilities.mul(FULL_SCALE[dtype.name]).add_(0.5).byte().cpu().numpy()
