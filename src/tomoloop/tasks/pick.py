"""Segmentations to particle coordinates. It needs no torch, so the command starts at once."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomoloop.engine.batch import BatchResult, for_each, refuse_existing
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress, Written
from tomoloop.geometry import Region, Shape, as_shape, as_vector
from tomoloop.io.arrays import Voxels, release
from tomoloop.io.picks import Picks, picks_path, series_of, write_picks
from tomoloop.io.segmentations import passing, split_name
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, find_volumes, name_of, open_source, require_distinct_names
from tomoloop.ops import filaments
from tomoloop.ops.particles import find_particles, keep_apart
from tomoloop.settings import FindSettings, PickSettings

SMALLEST_SHARE = 0.25  # of the typical particle's volume
SMALLEST_VOXELS = 10
THICKNESS_TO_BIN = 5  # voxels


def pick(settings: PickSettings) -> Job[BatchResult]:
    (feature,), everything = settings.feature, find_volumes(settings.data)
    sources = [source for source in everything if split_name(name_of(source))[1] == feature]
    if not sources:
        present = sorted({str(split_name(name_of(source))[1]) for source in everything} - {"None"})
        raise TomoloopError(
            f"No file in --data is named <tomogram>__{feature}. "
            + (
                f"Choose from: {', '.join(present)}."
                if present
                else "Give the output of `segment`."
            )
        )
    require_distinct_names(sources)

    def target(source: Source) -> Path:
        return picks_path(settings.output, name_of(source), settings.format)

    refuse_existing(list(map(target, sources)), settings.overwrite)

    def work(source: Source) -> Job[Written]:
        volume = open_source(source).with_voxel_size(settings.override_header_apix)
        series = series_of(split_name(volume.name)[0], settings)
        picks = yield from find(volume, settings)
        write_picks(target(source), picks, volume, settings)
        yield Notice(f"{volume.name}: {describe(picks)} in the tilt series {series.name}.")
        return Written(volume.name, (target(source),))

    return (yield from for_each(sources, name_of, work))


def describe(picks: Picks) -> str:
    along = "" if picks.filaments is None else f" along {len(set(picks.filaments))} filaments"
    return f"{len(picks.points)} picks{along}"


def find(volume: Volume, settings: FindSettings) -> Job[Picks]:
    if volume.voxel_size is None and (settings.spacing or settings.size or settings.filament):
        raise TomoloopError(f"{volume} has no voxel size. Give it with --override-header-apix.")
    mask, voxel = passing(volume, settings.threshold), np.array(volume.voxel_size or (1, 1, 1))
    factor = _binning(mask)
    counts = yield from _binned(mask, factor, volume.name)
    cell, full = as_vector(voxel * factor), int(np.prod(factor))

    if settings.filament:
        paths, width = filaments.trace(counts, full, cell)
        # A path stops about half a width short of each end.
        long = [
            path for path in paths if filaments.arc_lengths(path)[-1] + width >= settings.length
        ]
        sampled = [filaments.sample(path, settings.spacing or width) for path in long]
        points, tangents = (
            np.concatenate([np.empty((0, 3)), *(s[i] for s in sampled)]) for i in (0, 1)
        )
        numbers = np.repeat(np.arange(1, len(long) + 1), [len(points) for points, _ in sampled])
        points = np.clip((points / cell + 0.5) * factor - 0.5, 0, np.subtract(volume.shape, 1))
        return Picks(points, numbers, tangents)

    found = find_particles(mask, counts >= (full + 1) // 2, factor, cell, not settings.centroid)
    order = np.argsort(-found.voxels, kind="stable")
    centres, volumes = found.centres[order], found.voxels[order] * voxel.prod()
    smallest = settings.size
    if smallest is None:
        # The particle that the middle voxel belongs to, which specks cannot sway.
        typical = volumes[volumes.cumsum() >= volumes.sum() / 2].max(initial=0)
        smallest = max(SMALLEST_SHARE * typical, SMALLEST_VOXELS * voxel.prod())
    centres = centres[volumes >= smallest]
    apart = keep_apart(centres * voxel, np.full(len(centres), (settings.spacing or 0) / 2))
    return Picks(centres[apart])


def _binning(mask: Voxels) -> Shape:
    """Halve the axes along which objects are thick, which makes the rest eight times quicker."""
    whole, inside, crossings = Region.of(mask.shape), 0, np.zeros(3)
    for z in np.linspace(0, whole.shape[0] - 1, min(24, whole.shape[0])).astype(int):
        pair = mask[z : z + 2]
        inside += int(pair[0].sum())
        differences = pair[0] != pair[-1], np.diff(pair[0], axis=0), np.diff(pair[0], axis=1)
        crossings += [np.count_nonzero(difference) for difference in differences]
    thickness = 2 * inside / np.maximum(crossings, 1)
    return as_shape(np.where((thickness >= THICKNESS_TO_BIN) & np.greater(whole.shape, 1), 2, 1))


def _binned(mask: Voxels, factor: Shape, label: str) -> Job[NDArray[np.uint8]]:
    """How many voxels of each cell are in the mask."""
    whole = Region.of(mask.shape)
    counts = np.zeros(whole.coarsened(factor).shape, np.uint8)
    for slab in Region.of(counts.shape).slabs(2**20):
        values = mask[slab.scaled(factor).index].view(np.uint8)
        for z, y, x in np.ndindex(factor):
            part = values[z :: factor[0], y :: factor[1], x :: factor[2]]
            counts[slab.index][Region.of(part.shape).index] += part
        release(mask)
        yield Progress(label, slab.stop[0] / len(counts))
    return counts
