"""Scores and measurements of instance masks, in which 0 is background."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

IOU_THRESHOLDS = np.arange(10, 20) / 20

Mask = NDArray[np.integer]


def majority(instances: Mask, types: Mask) -> NDArray[np.int64]:
    """For each instance number from 0, its commonest type above 0, or 0 if it has none."""
    count, typed = int(types.max(initial=0)) + 1, (instances > 0) & (types > 0)
    codes = instances[typed].astype(np.int64) * count + types[typed]
    return (
        np.bincount(codes, minlength=(int(instances.max(initial=0)) + 1) * count)
        .reshape(-1, count)
        .argmax(1)
    )


def measure(instances: Mask) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The areas and (y, x) centroids of the instances 1, 2 and so on."""
    place = np.nonzero(instances)
    areas = np.bincount(instances[place], minlength=1)[1:]
    sums = [np.bincount(instances[place], axis, 1)[1:] for axis in place]
    return areas, np.stack(sums, 1) / np.maximum(areas, 1)[:, None]


def match(true: Mask, found: Mask) -> tuple[Mask, Mask, NDArray[np.float64]]:
    """The pairs of numbers with an IoU above 0.5, which makes them unique, and that IoU."""
    both, base = (true > 0) & (found > 0), int(found.max(initial=0)) + 1
    codes, shared = np.unique(true[both].astype(np.int64) * base + found[both], return_counts=True)
    first, second = np.divmod(codes, base)
    iou = shared / (np.bincount(true.ravel())[first] + np.bincount(found.ravel())[second] - shared)
    return first[iou > 0.5], second[iou > 0.5], iou[iou > 0.5]


@dataclass(frozen=True)
class Matches:
    """Counts that add up over images."""

    true: int = 0
    found: int = 0
    ious: tuple[float, ...] = ()

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(self.true + other.true, self.found + other.found, self.ious + other.ious)

    @property
    def panoptic_quality(self) -> float:
        """NaN if there is nothing on either side."""
        return 2 * sum(self.ious) / (self.true + self.found) if self.true + self.found else np.nan

    def average_precision(self, thresholds: Any = IOU_THRESHOLDS) -> float:
        """The mean over IoU thresholds of hits / (hits + misses + false finds)."""
        hits = (np.array(self.ious)[:, None] > thresholds).sum(0)
        return (
            float(np.mean(hits / (self.true + self.found - hits)))
            if self.true + self.found
            else np.nan
        )


def compare(
    true: Mask, found: Mask, true_types: Mask | None = None, found_types: Mask | None = None
) -> dict[int, Matches]:
    """Under 0, all instances. Under each type that either side has, those of that type."""
    first, second, ious = match(true, found)
    present = [np.unique(mask[mask > 0]) for mask in (true, found)]
    matches = {0: Matches(len(present[0]), len(present[1]), tuple(ious.tolist()))}
    if true_types is not None and found_types is not None:
        mine, theirs = majority(true, true_types), majority(found, found_types)
        kinds = mine[present[0]], theirs[present[1]]
        for kind in set(np.concatenate(kinds).tolist()) - {0}:
            agreed = ious[(mine[first] == kind) & (theirs[second] == kind)]
            matches[kind] = Matches(
                int((kinds[0] == kind).sum()), int((kinds[1] == kind).sum()), tuple(agreed.tolist())
            )
    return matches
