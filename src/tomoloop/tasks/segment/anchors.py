"""An index of where a box is supervised, so that drawing a crop never searches its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Region, Shape
from tomoloop.io.labels import BACKGROUND, FEATURE, IGNORE
from tomoloop.io.training_sets import Example, Place
from tomoloop.tasks.groups import source_of

SAMPLES = 1024


@dataclass(frozen=True)
class Anchors:
    """A random sample of a mask's voxels, and how many voxels it stands for."""

    points: NDArray[np.int32]
    voxels: float

    @classmethod
    def of(cls, mask: NDArray[np.bool_]) -> "Anchors":
        found = np.flatnonzero(mask)
        chosen = np.random.default_rng(0).choice(found, min(SAMPLES, len(found)), replace=False)
        return cls(np.stack(np.unravel_index(chosen, mask.shape), 1).astype(np.int32), len(found))

    def outside(self, regions: Sequence[Region]) -> "Anchors":
        keep = np.ones(len(self.points), bool)
        for region in regions:
            keep &= ((self.points < region.start) | (self.points >= region.stop)).any(axis=1)
        return Anchors(self.points[keep], self.voxels * keep.sum() / max(1, len(keep)))


@dataclass(frozen=True, eq=False)
class IndexedExample:
    example: Example
    supervised: Anchors
    bounds: Region
    """The smallest region that holds every supervised voxel."""
    features: dict[str, Anchors]
    with_background: frozenset[str]
    hidden: tuple[Region, ...] = ()
    """Parts that validation boxes also cover. Training sees neither their image nor labels."""

    @classmethod
    def of(cls, example: Example) -> "IndexedExample":
        labels = {feature: mask[...] for feature, mask in example.labels.items()}
        supervised = np.logical_or.reduce([mask != IGNORE for mask in labels.values()])
        spans = [np.flatnonzero(supervised.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
        bounds = Region.between(
            (span.min(initial=span.max(initial=0)) for span in spans),
            (span.max(initial=-1) + 1 for span in spans),
        )
        features = {feature: Anchors.of(mask == FEATURE) for feature, mask in labels.items()}
        with_background = frozenset(f for f, mask in labels.items() if BACKGROUND in mask)
        return cls(example, Anchors.of(supervised), bounds, features, with_background)

    @property
    def shape(self) -> Shape:
        return self.example.shape

    @property
    def key(self) -> Place | str:
        return self.example.key

    @property
    def tomogram(self) -> str:
        """Sets from other programs do not say, so their boxes' names must."""
        place = self.example.place
        return place.source if place else source_of(self.example.name)

    def voxels_of(self, feature: str) -> float:
        return self.features[feature].voxels if feature in self.features else 0

    def overlap(self, other: "IndexedExample") -> Region | None:
        """The part of this box that shows the same voxels of a tomogram as `other`."""
        mine, theirs = self.example.place, other.example.place
        if not (mine and theirs):
            return Region.of(self.shape) if self.key == other.key else None
        shared = mine.shared_with(theirs)
        zoom = np.divide(self.shape, mine.region.shape)
        return shared and shared.within(mine.region).scaled(zoom)

    def without(self, other: "IndexedExample") -> "IndexedExample":
        region = self.overlap(other)
        if region is None:
            return self
        return replace(
            self,
            supervised=self.supervised.outside([region]),
            features={name: anchors.outside([region]) for name, anchors in self.features.items()},
            hidden=(*self.hidden, region),
        )
