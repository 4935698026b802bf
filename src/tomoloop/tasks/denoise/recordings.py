"""From files to the recordings that a denoiser learns from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape
from tomoloop.io.acquisition import Acquisition, acquisitions
from tomoloop.io.arrays import Computed, Voxels, fits_in_memory
from tomoloop.io.halves import Files, find_pairs
from tomoloop.io.volumes import Source, find_volumes, open_source
from tomoloop.ops import optics
from tomoloop.ops.spectra import estimate_tilt_range
from tomoloop.ranks import on_this_machine
from tomoloop.settings.denoising import (
    DenoiserSettings,
    DistillSettings,
    Microscope,
    SpecimenSettings,
)
from tomoloop.tasks.denoise import specimen
from tomoloop.tasks.denoise.crops import Recording
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.tomogram import upright

TILT_TOLERANCE = 6.0  # degrees: two tilts
SAME_SCALE = (0.5, 2.0)


def open_all(inputs: Sequence[Files], settings: SpecimenSettings) -> Job[list[Maps]]:
    opened = []
    for number, files in enumerate(inputs):
        yield Progress("Opening tomograms", number / len(inputs))
        if len(files.sources) > 1:
            yield Notice(str(files))
        opened.append(Maps.of([open_source(source) for source in files.sources], settings))
        yield from opened[-1].notices()
    return opened


def self_supervised(
    inputs: Sequence[Files], opened: Sequence[Maps], settings: DenoiserSettings
) -> Job[tuple[list[Recording], list[float]]]:
    """The recordings and, if the CTF is corrected, their defoci."""
    common = Acquisition(tilt_range=settings.tilt_range, defocus=settings.defocus)
    known = acquisitions([f.whole for f in inputs], common, settings.table, settings.tilt_files)
    defoci = [one.defocus for one in known if one.defocus and settings.method == "iso"]
    ranges = []
    for files, maps, one in zip(inputs, opened, known, strict=True):
        if len(maps.tomograms) == 2:
            yield from maps.check_halves()
        if settings.method != "n2n":
            ranges.append((yield from _tilt_range(files.name, maps, one.tilt_range)))
    if defoci:
        opened = [maps.flipped(d, settings) for maps, d in zip(opened, defoci, strict=True)]
    recordings = yield from _load(inputs, opened, settings)
    for recording, tilt_range in zip(recordings, ranges, strict=False):
        recording.tilt_range = tilt_range
    for recording, maps, defocus in zip(recordings, opened, defoci, strict=False):
        recording.transfer = partial(_ctf_magnitude, maps.apix, defocus, settings.microscope)
    return recordings, defoci


def taught(
    inputs: Sequence[Files], opened: Sequence[Maps], settings: DistillSettings
) -> Job[list[Recording]]:
    return (yield from _load(inputs, list(map(_on_the_raw_scale, opened)), settings))


def _on_the_raw_scale(maps: Maps) -> Maps:
    """Some denoisers keep the intensity scale. For the others it is found by regression."""
    (raw, target), planes = maps.tomograms, maps.planes()
    maps.require_one_specimen(planes)
    covariance = planes.flatten(1).cov()
    fitted = target.normalisation.scale / float(covariance[0, 1] / covariance[1, 1])
    kept = SAME_SCALE[0] < raw.normalisation.scale / fitted < SAME_SCALE[1]
    scale = raw.normalisation.scale if kept else fitted
    return Maps((raw, target.normalised(replace(target.normalisation, scale=scale))))


def _tilt_range(
    name: str, maps: Maps, given: tuple[float, float] | None
) -> Job[tuple[float, float]]:
    size = maps.volume.voxel_size
    if size and not np.allclose(size, size[2], rtol=0.02):
        raise TomoloopError(
            f"The voxels of {maps.volume} are not cubes, so it cannot be turned to fill its wedge. "
            "Use --method n2n, or correct its header with --override-header-apix."
        )
    seen = estimate_tilt_range(maps.volume.data)
    if given is None:
        if seen is None:
            raise TomoloopError(
                f"The spectrum of {maps.volume} shows no missing wedge about y. Check that y is "
                "its tilt axis, and give --tilt-range."
            )
        yield Notice(f"{name}: the spectrum shows tilts from {seen[0]:.0f}° to {seen[1]:.0f}°.")
        return seen
    if seen is None:
        yield Notice(
            f"{name}: its spectrum shows no wedge to check the tilts against.", warning=True
        )
        return given
    # Programs disagree about which way a positive tilt turns.
    mirrored = (-given[1], -given[0])
    miss, mirrored_miss = (np.abs(np.subtract(r, seen)).max() for r in (given, mirrored))
    if mirrored_miss + 2 < miss:
        yield Notice(f"{name}: its tilt angles count the other way round, so they are mirrored.")
        given, miss = mirrored, mirrored_miss
    if miss > TILT_TOLERANCE:
        yield Notice(
            f"{name}: using tilts from {given[0]:g}° to {given[1]:g}°, although its spectrum "
            f"shows {seen[0]:.0f}° to {seen[1]:.0f}°.",
            warning=True,
        )
    return given


@lru_cache(256)
def _ctf_magnitude(apix: float, defocus: float, microscope: Microscope, shape: Shape) -> Tensor:
    return torch.from_numpy(np.abs(optics.ctf(optics.radius(shape, apix), defocus, microscope)))


def _load(
    inputs: Sequence[Files], opened: Sequence[Maps], settings: SpecimenSettings
) -> Job[list[Recording]]:
    masks: Sequence[Source | None] = [None] * len(inputs)
    if settings.mask:
        wholes, given = [files.whole for files in inputs], find_volumes(settings.mask)
        found = dict(find_pairs(wholes, given, "mask", "--data and --mask"))
        masks = [found[whole] for whole in wholes]
    needed = sum(2 * len(maps.tomograms) * math.prod(maps.shape) for maps in opened)
    held = fits_in_memory(needed * on_this_machine(settings.gpu))
    if not held:
        yield Notice("The tomograms stay on disk, which is slower.")
    recordings: list[Recording] = []
    for files, maps, mask in zip(inputs, opened, masks, strict=True):
        yield Progress("Reading tomograms", len(recordings) / len(inputs))
        voxels = [_voxels(replace(maps, tomograms=(one,)), held) for one in maps.tomograms]
        if mask is None:
            inside = specimen.detect(voxels[0])
        else:
            inside = specimen.from_mask(upright(open_source(mask), settings), maps.volume)
        recordings.append(Recording(files.name, files.data_set, voxels, inside))
    return recordings


def _voxels(one: Maps, in_memory: bool) -> Voxels:
    lazy = Computed(one.shape, np.float16, lambda region: one.read(region)[0].half().numpy())
    if not in_memory:
        return lazy
    values = np.empty(one.shape, np.float16)
    for slab in Region.of(one.shape).slabs(2**24):
        values[slab.index] = lazy[slab.index]
    return values
