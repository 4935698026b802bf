"""Denoising a project's tomograms. Their halves are the flavours `even` and `odd`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Finished, Job, Notice, Progress, Written
from tomoloop.geometry import Region
from tomoloop.io.arrays import mean_of
from tomoloop.io.halves import Files, find_halves
from tomoloop.io.outputs import REPLACE_OUTDATED
from tomoloop.io.pairing import candidates
from tomoloop.io.project.folder import Project
from tomoloop.io.project.halves import HALVES, has_halves
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import open_source, read_volume, require_distinct_names, write_volume
from tomoloop.settings import DenoiserSettings, DenoiseSettings, DistillSettings, ReadSettings
from tomoloop.tasks.denoise.denoiser import Denoiser
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.denoise.predict import defoci_of
from tomoloop.tasks.denoise.train import denoiser_trainer, distiller
from tomoloop.tasks.live import watch
from tomoloop.tasks.steering import Steering

SURELY_ONE_SPECIMEN = 0.15  # a correlation; a half shares even its noise with the whole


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
    defoci, denoiser = defoci_of(names, settings), (yield from Denoiser.load(settings, len(names)))
    at_once = denoiser.predictor.device.files_at_once

    def work(name: str) -> Job[Written]:
        entry = project.document.tomogram(name)
        # General denoisers were trained on whole reconstructions.
        halves = has_halves(entry) and denoiser.model.card.method not in (None, "distill")
        volumes = [project.volume(entry, flavour) for flavour in (HALVES if halves else [MAIN])]
        path = settings.output / f"{name}.mrc"
        return denoiser.write(
            name, volumes, entry.corrections, defoci[name], path, REPLACE_OUTDATED
        )

    return (yield from for_each(names, str, work, settings.output, at_once))


def find_wholes(
    project: Project, even: Sequence[Path], odd: Sequence[Path]
) -> Job[dict[Path, Files]]:
    """The tomogram of each pair of halves. Where the project has none, their mean is saved."""
    pairs, entries = find_halves(even, odd), project.document.tomograms
    require_distinct_names([files.sources[0] for files in pairs], [files.name for files in pairs])
    named_alike = candidates([files.name for files in pairs], [entry.name for entry in entries])
    wholes: dict[Path, Files] = {}
    for files, fits in zip(pairs, named_alike, strict=True):
        yield Progress("Adding halves", len(wholes) / len(pairs))
        halves = [open_source(source) for source in files.sources]
        yield from Maps.of(halves, ReadSettings()).check_halves()
        owners = [entries[i] for i in fits if _same_specimen(project.volume(entries[i]), halves[0])]
        if owners:
            whole = project.resolve(owners[0].file)
        elif any(entry.name.casefold() == files.name.casefold() for entry in entries):
            raise TomoloopError(
                f"{files} do not show the project's {files.name}. Rename them, or check the pair."
            )
        else:
            whole = project.folder / "tomograms" / f"{files.name}.mrc"
            mean = replace(halves[0], data=mean_of([half.data for half in halves]))
            if not whole.exists():
                write_volume(whole, mean)
            elif read_volume(whole).fingerprint() != mean.fingerprint():
                raise TomoloopError(f"{whole} holds another tomogram. Rename {halves[0]}.")
        yield Notice(f"{whole.name} = {files}")
        wholes[whole] = files
    return wholes


def _same_specimen(whole: Volume, half: Volume) -> bool:
    try:
        maps = Maps.of([whole, half], ReadSettings())
        return abs(maps.require_one_specimen(maps.planes())) > SURELY_ONE_SPECIMEN
    except TomoloopError:
        return False
