"""Denoising a project's tomograms. Their halves are the flavours `even` and `odd`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.engine.loop import Trainer
from tomoloop.events import Finished, Job, Written
from tomoloop.geometry import Region
from tomoloop.io.project.folder import Project
from tomoloop.io.project.halves import HALVES, has_halves
from tomoloop.io.training_sets import MAIN
from tomoloop.settings import DenoiserSettings, DenoiseSettings, DistillSettings
from tomoloop.tasks.denoise.denoiser import Denoiser
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.denoise.predict import defoci_of
from tomoloop.tasks.denoise.train import denoiser_trainer, distiller
from tomoloop.tasks.live import watch
from tomoloop.tasks.steering import Steering


def trainer_for(settings: DenoiserSettings | DistillSettings) -> Job[Trainer[Any]]:
    return (
        distiller(settings) if isinstance(settings, DistillSettings) else denoiser_trainer(settings)
    )


def train_in_project(
    project: Project, settings: DenoiserSettings | DistillSettings, steering: Steering
) -> Job[Finished]:
    trainer = yield from trainer_for(settings)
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
