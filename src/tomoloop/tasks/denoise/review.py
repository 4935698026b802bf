"""The spectra by which a denoised tomogram is judged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.events import Job, Progress, run
from tomoloop.io.arrays import Computed
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.project.halves import HALVES, denoised_from, has_halves
from tomoloop.ops import optics, spectra
from tomoloop.settings import DenoiseSettings
from tomoloop.tasks.denoise.denoiser import Denoiser
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.denoise.predict import defoci_of

Curve = NDArray[np.floating]


@dataclass(frozen=True)
class Assessment:
    frequency: Curve
    """In cycles for each voxel."""
    power: dict[str, Curve]
    """Of the raw tomogram and, if there is a result, of that and of what it removed."""
    correlation: dict[str, Curve]
    """The FSC with the odd half: of the raw even half, and of that half denoised alone."""
    tilt_range: tuple[float, float] | None


def assess(
    project: Project, entry: TomogramEntry, flavour: str | None, settings: DenoiseSettings | None
) -> Job[Assessment]:
    """`flavour` is the result of denoising with `settings`."""
    blocks = spectra.blocks(entry.shape)
    shells = spectra.Shells(blocks[0].shape)

    def transforms(data: Any) -> Job[list[Any]]:
        found: list[Any] = []
        for block in blocks:
            yield Progress("Measuring spectra", len(found) / len(blocks))
            found.append(spectra.transform(data, block))
        return found

    raw = denoised_from(project, entry, flavour)
    versions = {"raw": (yield from transforms(raw))}
    if flavour:
        versions["denoised"] = yield from transforms(project.volume(entry, flavour).data)
        versions["removed"] = list(map(np.subtract, versions["raw"], versions["denoised"]))
    power = {name: shells.mean(np.mean(np.abs(v) ** 2, 0)) for name, v in versions.items()}

    # The other half cannot vouch for a filled wedge, which would only lower the curve.
    tilt_range, (kz, _, kx) = spectra.estimate_tilt_range(raw), optics.frequencies(shells.shape)
    measured, correlation = optics.measured(kz, kx, tilt_range or (-90, 90)), {}
    if has_halves(entry):
        even, odd = (project.volume(entry, half) for half in HALVES)
        firsts, second = {"raw": even.data}, (yield from transforms(odd.data))
        if flavour and settings:
            denoiser = run(Denoiser.load(settings))
            defocus = denoiser.defocus_for(
                entry.name, defoci_of([entry.name], settings)[entry.name]
            )
            maps = denoiser.view(Maps.of([even], entry.corrections), defocus)
            predictor = denoiser.on_the_scale_of(maps)
            firsts["denoised"] = Computed(
                entry.shape, np.float32, lambda part: predictor.at_once(maps, part)[0].numpy()
            )
        for name, data in firsts.items():
            first = yield from transforms(data)
            correlation[name] = spectra.shell_correlation(
                np.multiply(first, measured), np.multiply(second, measured), shells
            )
    return Assessment(shells.frequency, power, correlation, tilt_range)
