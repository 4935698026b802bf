"""Segmentations to particle coordinates. It needs no torch, so the command starts at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress, Written
from tomoloop.geometry import Region, Shape, as_shape, as_vector
from tomoloop.io.arrays import Computed, Converted, Voxels, release
from tomoloop.io.outputs import Existing, last_change
from tomoloop.io.picks import Picks, picks_path, series_of, stamp_in, write_picks
from tomoloop.io.segmentations import passing, split_name, stamp
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, find_volumes, name_of, open_source, require_distinct_names
from tomoloop.ops import filaments
from tomoloop.ops.components import find_objects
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

    existing = Existing.given(settings.overwrite)

    def work(source: Source) -> Job[Written]:
        volume = open_source(source).with_voxel_size(settings.override_header_apix)
        path = picks_path(settings.output, volume.name, settings.format)
        series = series_of(split_name(volume.name)[0], settings)
        # A mask may have been edited anywhere, which only its file's time tells for sure.
        version = last_change(volume.path)
        choices = settings.model_dump(exclude={"data", "output", "overwrite", "tomograms"})
        made = stamp(volume.fingerprint(), (version, choices, series))
        if not existing.is_due(path, made, stamp_in):
            return Written(volume.name, (path,), skipped=True)
        picks = yield from find(volume, settings)
        write_picks(path, picks, volume, settings, made, series)
        yield Notice(f"{volume.name}: {describe(picks)} in the tilt series {series.name}.")
        return Written(volume.name, (path,))

    return (yield from for_each(sources, name_of, work, settings.output))


def describe(picks: Picks) -> str:
    along = "" if picks.filaments is None else f" along {len(set(picks.filaments))} filaments"
    return f"{len(picks.points)} picks{along}"


def find(volume: Volume, settings: FindSettings) -> Job[Picks]:
    if volume.voxel_size is None and (settings.spacing or settings.size or settings.filament):
        raise TomoloopError(f"{volume} has no voxel size. Give it with --override-header-apix.")
    mask, voxel = passing(volume, settings.threshold), np.array(volume.voxel_size or (1, 1, 1))
    factor = _binning(mask)
    counts, cell, full = _binned(mask, factor), as_vector(voxel * factor), int(np.prod(factor))
    half = (full + 1) // 2

    if settings.filament:
        cells, filled = yield from _cells(counts, half, volume.name)
        paths, width = filaments.trace(cells, filled / full, cell)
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

    coarse = Converted(counts, bool, lambda filled: filled >= half)
    objects = yield from find_objects(coarse, volume.name, 2**21)
    found = find_particles(mask, coarse, objects, factor, cell, not settings.centroid)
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


def _binned(mask: Voxels, factor: Shape) -> Computed:
    """How many voxels of each cell are in the mask."""

    def read(cells: Region) -> NDArray[np.uint8]:
        counts = np.zeros(cells.shape, np.uint8)
        values = mask[cells.scaled(factor).index].view(np.uint8)
        for z, y, x in np.ndindex(factor):
            part = values[z :: factor[0], y :: factor[1], x :: factor[2]]
            counts[tuple(map(slice, part.shape))] += part
        release(mask)
        return counts

    return Computed(Region.of(mask.shape).coarsened(factor).shape, np.uint8, read)


def _cells(counts: Computed, least: int, label: str) -> Job[tuple[NDArray[Any], NDArray[Any]]]:
    """The cells with at least so many voxels, and their counts."""
    cells, filled = [], []
    for slab in Region.of(counts.shape).slabs(2**20):
        found = np.flatnonzero((values := counts.read(slab)) >= least)
        cells.append(np.stack(np.unravel_index(found, slab.shape), 1) + slab.start)
        filled.append(values.ravel()[found])
        yield Progress(label, slab.stop[0] / counts.shape[0])
    return np.concatenate(cells), np.concatenate(filled)
