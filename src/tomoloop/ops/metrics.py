"""Precision, recall and Dice at every threshold, from histograms that add up across volumes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Region
from tomoloop.io.labels import FEATURE, IGNORE

LEVELS = 100
THRESHOLDS = np.arange(1, LEVELS) / LEVELS


@dataclass(frozen=True)
class Curves:
    """One value for each of THRESHOLDS. NaN where a score has no voxels to count."""

    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    dice: NDArray[np.float64]


def threshold_index(threshold: float) -> int:
    """The position of the nearest of THRESHOLDS."""
    return int(np.abs(THRESHOLDS - threshold).argmin())


def count(
    probability: NDArray[Any], labels: NDArray[np.uint8], tolerance: float, core: Region
) -> NDArray[np.int64]:
    """Four histograms of the probability in `core`: of all supervised voxels, of those on a label,
    of those near a label, and of the highest probability near each labelled voxel.

    The arrays are (z, y, x), and reach `tolerance` beyond `core` where the volume does.
    """
    supervised, true = labels != IGNORE, labels == FEATURE
    level = (probability * np.float32(LEVELS) + np.float32(1e-4)).astype(np.uint8) * supervised
    near_true, best_near = (dilate(values, tolerance)[core.index] for values in (true, level))
    level, supervised, true = level[core.index], supervised[core.index], true[core.index]
    # Level 0 passes no threshold and is most of a volume, so it is left out where it can be.
    lit = level > 0
    chosen = level[lit], level[true], level[lit & near_true], best_near[true]
    return np.stack([np.bincount(values, minlength=LEVELS + 1) for values in chosen])


def curves(histograms: NDArray[np.int64]) -> tuple[Curves, Curves]:
    """The plain and the tolerant scores."""
    found, hits, near_hits, reached = histograms[:, ::-1].cumsum(1)[:, ::-1][:, 1:LEVELS]
    true = histograms[1].sum()

    def scores(right: NDArray[np.int64], covered: NDArray[np.int64]) -> Curves:
        with np.errstate(invalid="ignore"):
            precision, recall = right / found, covered / true
            harmonic = np.nan_to_num(2 * precision * recall / (precision + recall))
        return Curves(precision, recall, np.where(found + true > 0, harmonic, np.nan))

    return scores(hits, hits), scores(near_hits, reached)


def dilate(values: NDArray[Any], radius: float) -> NDArray[Any]:
    """The maximum over a ball. As runs along x, it takes radius² passes instead of radius³."""
    reach = int(radius)
    padded = np.pad(values, reach)
    whole = Region.of(values.shape, (reach,) * 3)
    result, run = values.copy(), padded.copy()
    for half_length in range(reach + 1):
        if half_length:
            np.maximum(
                run[..., half_length:], padded[..., :-half_length], out=run[..., half_length:]
            )
            np.maximum(
                run[..., :-half_length], padded[..., half_length:], out=run[..., :-half_length]
            )
        for dz, dy in np.ndindex(2 * reach + 1, 2 * reach + 1):
            room = radius**2 - (dz - reach) ** 2 - (dy - reach) ** 2
            if room >= 0 and int(math.sqrt(room)) == half_length:
                np.maximum(result, run[Region.of(whole.shape, (dz, dy, reach)).index], out=result)
    return result
