"""Denoising a project's tomograms. Their halves are the flavours `even` and `odd`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.events import Finished, Job, Written
from tomoloop.geometry import Region
from tomoloop.io.arrays import Converted
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.project.halves import HALVES, has_halves
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume
from tomoloop.settings import DenoiserSettings, DenoiseSettings, DistillSettings
from tomoloop.tasks.denoise.denoiser import Denoiser
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.denoise.predict import defoci_of
from tomoloop.tasks.denoise.train import denoiser_trainer, distiller
from tomoloop.tasks.live import watch
from tomoloop.tasks.steering import Steering


def train_in_project(
    project: Project, values: Mapping[str, Any], teacher: str | None, steering: Steering
) -> Job[Finished]:
    """On the tomograms that have halves, or else on single maps. With a `teacher`, distil that
    flavour."""
    entries = project.document.tomograms

    def volumes(chosen: Sequence[TomogramEntry], flavour: str) -> list[Volume]:
        return [_as_shown(project, entry, flavour) for entry in chosen]

    if teacher:
        taught = [entry for entry in entries if teacher in entry.flavours]
        inputs = {"data": volumes(taught, MAIN), "targets": volumes(taught, teacher)}
        trainer = yield from distiller(DistillSettings.parse({**values, **inputs}))
    else:
        inputs = {"data": volumes(entries, MAIN)}
        if halved := list(filter(has_halves, entries)):
            inputs = {half: volumes(halved, half) for half in HALVES}
        trainer = yield from denoiser_trainer(DenoiserSettings.parse({**values, **inputs}))
    task: Any = trainer.task

    @cache
    def maps_of(name: str) -> Maps:
        entry = project.document.tomogram(name)
        return Maps.of([project.volume(entry)], entry.corrections)

    def previewer(name: str) -> Callable[[Region], dict[str, Any]]:
        denoiser = Denoiser(task.model, task.model.quick_predictor(task.device))
        maps = denoiser.view(maps_of(name), denoiser.defocus_for(name, None))
        predictor = denoiser.on_the_scale_of(maps)
        return lambda part: {"denoised": predictor.at_once(maps, part)[0].numpy()}

    return (yield from watch(trainer, steering, previewer))


def denoise_project(
    project: Project, names: Sequence[str], settings: DenoiseSettings
) -> Job[BatchResult]:
    defoci, denoiser = defoci_of(names, settings), (yield from Denoiser.load(settings))

    def work(name: str) -> Job[Written]:
        entry = project.document.tomogram(name)
        # General denoisers were trained on whole reconstructions.
        halves = has_halves(entry) and denoiser.model.card.method not in (None, "distill")
        volumes = [project.volume(entry, flavour) for flavour in (HALVES if halves else [MAIN])]
        path = settings.output / f"{name}.mrc"
        return denoiser.write(name, volumes, entry.corrections, defoci[name], path, "outdated")

    return (yield from for_each(names, str, work))


def _as_shown(project: Project, entry: TomogramEntry, flavour: str) -> Volume:
    volume = project.volume(entry, flavour)
    if not entry.invert:
        return volume
    return replace(volume, data=Converted(volume.data, np.float32, lambda v: v * -1.0), path=None)
