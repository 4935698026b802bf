"""Making sense of a project's results: masks, and summaries to find the failures by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tomoloop.errors import USER_ERRORS
from tomoloop.events import Failed, Job, Progress
from tomoloop.geometry import Region
from tomoloop.io.arrays import Converted, Voxels
from tomoloop.io.atomic import staged
from tomoloop.io.mrc import new_mrc
from tomoloop.io.outputs import last_change, refuse_existing
from tomoloop.io.project.document import Reference, TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.project.imports import reference_mask
from tomoloop.io.segmentations import FULL_SCALE, level, probability
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import read_volume
from tomoloop.ops.components import without_small_objects
from tomoloop.settings import EvaluateSettings
from tomoloop.tasks.segment.evaluate import compare
from tomoloop.tasks.segment.report import Score

CERTAIN = FULL_SCALE["int8"]
THUMBNAIL = 64
SURFACE_VOXELS, SURFACE_LEVEL = 2**23, 0.45
TOLERANCE = EvaluateSettings.model_fields["tolerance"].default


def fill_mask(result: Voxels, threshold: float, smallest: int, out: NDArray[Any]) -> Job[None]:
    passing = Converted(result, bool, lambda values: values >= level(threshold))
    for slab, mask in without_small_objects(passing, smallest):
        if mask is not None:
            out[slab.index] = mask
        yield Progress("Measuring objects" if mask is None else "Masking", slab.stop[0] / len(out))


def export_masks(
    results: Sequence[Path], threshold: float, smallest: int, folder: Path
) -> Job[None]:
    """Write a mask of 0 and 1 for each segmentation."""
    targets = {path: folder / f"{path.stem}_mask.mrc" for path in results}
    refuse_existing(targets.values())
    for path, target in targets.items():
        result = read_volume(path)
        with (
            staged(target) as partial,
            new_mrc(partial, replace(result, stamp=None), np.int8) as out,
        ):
            yield from fill_mask(result.data, threshold, smallest, out)


@dataclass(frozen=True)
class Summary:
    """One feature's result in one tomogram."""

    histogram: NDArray[np.int64]
    picture: NDArray[np.float32]
    """The middle slice, small."""
    score: Score | None

    def share(self, threshold: float) -> float:
        return float(self.histogram[level(threshold) :].sum() / self.histogram.sum())

    @property
    def confidence(self) -> float:
        """Of the voxels with a probability over 0.1, the share that is over 0.9."""
        return self.share(0.9) / max(self.share(0.1), 1e-12)


@dataclass(frozen=True)
class Overview:
    """One tomogram's line in the gallery."""

    picture: NDArray[np.float32]
    summaries: Mapping[str, Mapping[str, Summary]]
    """By run, then by feature."""


def overview(
    project: Project, files: Mapping[tuple[str, str], Mapping[str, Path]]
) -> Job[dict[str, Overview]]:
    """`files` holds the results of each (run, tomogram), by feature."""
    found = {}
    runs = dict.fromkeys(run for run, _ in files)
    for entry in project.document.tomograms:
        try:
            summaries = {}
            for run in runs:
                summaries[run] = yield from summarise(
                    project, entry, files.get((run, entry.name), {})
                )
            found[entry.name] = Overview(thumbnail(project.volume(entry)), summaries)
        except USER_ERRORS as error:
            yield Failed(entry.name, str(error))
        yield Progress("Summarising", len(found) / len(project.document.tomograms))
    return found


def surface(mask: Voxels) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Vertices in voxels, and faces. Large volumes are meshed more coarsely."""
    from skimage.measure import marching_cubes  # Comes with the viewer.

    step = math.ceil((math.prod(mask.shape) / SURFACE_VOXELS) ** (1 / 3))
    coarse = np.pad(mask[::step, ::step, ::step], 1)
    smooth = ndimage.gaussian_filter(coarse, 0.7, output=np.float32)
    if smooth.max() <= SURFACE_LEVEL:
        return None
    vertices, faces, _, _ = marching_cubes(smooth, SURFACE_LEVEL)
    return (vertices - 1) * step, faces


def summarise(
    project: Project, entry: TomogramEntry, results: Mapping[str, Path]
) -> Job[Mapping[str, Summary]]:
    """Kept beside the results, so that hundreds of tomograms are read only once."""
    summaries = {}
    for feature, path in results.items():
        result, cache = read_volume(path), path.with_name(f".{path.stem}.npz")
        key = _cache_key(project, result, entry.references.get(feature))
        arrays = _read_cache(cache)
        if arrays.get("key") != key:
            arrays = {"key": key} | (yield from _measure(project, entry, feature, result))
            with staged(cache) as partial, partial.open("wb") as file:
                np.savez_compressed(file, **arrays)
        score = Score.of(entry.name, feature, arrays["counts"]) if "counts" in arrays else None
        summaries[feature] = Summary(arrays["histogram"], arrays["picture"], score)
    return summaries


def _measure(
    project: Project, entry: TomogramEntry, feature: str, result: Volume
) -> Job[dict[str, Any]]:
    histogram = np.zeros(256, np.int64)
    for slab in Region.of(result.shape).slabs():
        values = result.data[slab.index]
        lit = values[values > 0]
        histogram += np.bincount(lit, minlength=256)
        histogram[0] += values.size - lit.size
        yield Progress(f"Summarising {entry.name}", slab.stop[0] / result.shape[0])
    arrays: dict[str, Any] = {"histogram": histogram, "picture": thumbnail(result)}
    if feature in entry.references:
        mask, label = reference_mask(project, entry, feature), f"Scoring {entry.name}"
        arrays["counts"] = yield from compare(probability(result), mask, TOLERANCE, label)
    return arrays


def thumbnail(volume: Volume) -> NDArray[np.float32]:
    middle = volume.shape[0] // 2
    plane = np.nan_to_num(volume.data[max(0, middle - 2) : middle + 3].mean(0, np.float32))
    step = min(*plane.shape, math.ceil(max(plane.shape) / THUMBNAIL))
    rows, columns = (n // step for n in plane.shape)
    cells = plane[: rows * step, : columns * step].reshape(rows, step, columns, step)
    return np.asarray(cells.mean((1, 3)))


def _cache_key(project: Project, result: Volume, reference: Reference | None) -> str:
    if reference is None:
        return repr((result.stamp, None, None, None))
    changed = last_change(project.resolve(reference.file))
    return repr((result.stamp, reference.values, reference.ignore_label, changed))


def _read_cache(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    with np.load(path) as file:
        return dict(file)
