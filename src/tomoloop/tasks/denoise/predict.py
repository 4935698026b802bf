"""The job that denoises files."""

from collections.abc import Sequence
from pathlib import Path

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.events import Job, Notice, Written
from tomoloop.io.acquisition import Acquisition, acquisitions
from tomoloop.io.halves import Files, find_inputs
from tomoloop.io.outputs import Existing, protect_inputs
from tomoloop.io.volumes import open_source, require_distinct_names
from tomoloop.settings.denoising import DenoiseSettings
from tomoloop.tasks.denoise.denoiser import Denoiser


def denoise(settings: DenoiseSettings) -> Job[BatchResult]:
    inputs = find_inputs(settings)
    names = [files.name for files in inputs]
    require_distinct_names([files.sources[0] for files in inputs], names)

    def path_of(files: Files) -> Path:
        return settings.output / f"{files.name}.mrc"

    protect_inputs([s for files in inputs for s in files.sources], list(map(path_of, inputs)))
    defoci = defoci_of(names, settings)
    existing = Existing.given(settings.overwrite)
    denoiser = yield from Denoiser.load(settings, len(inputs))
    at_once = denoiser.predictor.device.files_at_once

    def work(files: Files) -> Job[Written]:
        if len(files.sources) > 1:
            yield Notice(str(files))
        volumes = [open_source(source) for source in files.sources]
        job = denoiser.write(
            files.name, volumes, settings, defoci[files.name], path_of(files), existing
        )
        return (yield from job)

    return (yield from for_each(inputs, lambda files: files.name, work, settings.output, at_once))


def defoci_of(names: Sequence[str], settings: DenoiseSettings) -> dict[str, float | None]:
    known = acquisitions(
        [Path(f"{name}.mrc") for name in names],
        Acquisition(defocus=settings.defocus),
        settings.table,
    )
    return {name: one.defocus for name, one in zip(names, known, strict=True)}
