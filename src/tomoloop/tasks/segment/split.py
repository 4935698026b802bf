"""Holding boxes out for validation, so that they share no voxel with training."""

import math
import zlib
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from tomoloop.io.documents import Document
from tomoloop.io.training_sets import Place
from tomoloop.tasks.segment.anchors import IndexedExample

MIN_BOXES, MAX_HELD_OUT = 6, 32
SUFFIX = ".split.json"

Boxes = list[IndexedExample]


class Split(Document):
    """A box never changes sides: one that a model has trained on cannot validate it later."""

    kind: ClassVar[str] = "validation split"
    digest: str = ""
    """Of the boxes that the run started with."""
    training: list[Place | str] = Field(default_factory=list)
    validation: list[Place | str] = Field(default_factory=list)

    def assign(
        self, boxes: Sequence[IndexedExample], share: float, seed: int
    ) -> tuple[Boxes, Boxes]:
        """Give each new box a side, and return the training and the validation boxes."""
        features = sorted({feature for box in boxes for feature in box.features})
        totals = _totals(boxes, features)

        def affordable(rest: Boxes) -> bool:
            """Overlapping boxes make a hold-out cost more than its own voxels."""
            left = _totals(rest, features)
            return all(
                kept >= min(0.6, 0.9 - share) * total
                for kept, total in zip(left, totals, strict=True)
            )

        training: Boxes = list(boxes)
        validation: Boxes = []
        held_keys, trained_keys = set(self.validation), set(self.training)
        for box in boxes:
            if share and box.key in held_keys and affordable(rest := _hide(training, box)):
                training, validation = rest, [*validation, box]

        places = [key for key in trained_keys if isinstance(key, Place)]
        known = trained_keys | held_keys
        fresh = [
            box
            for box in boxes
            if box.key not in known
            and not (box.example.place and any(map(box.example.place.shared_with, places)))
        ]
        fresh.sort(key=lambda box: zlib.crc32(f"{seed} {box.key}".encode()))
        wanted = min(MAX_HELD_OUT, math.ceil(share * len(boxes) - 0.3))
        while len(boxes) >= MIN_BOXES and fresh and len(validation) < wanted:
            unseen = [f for f in features if not any(box.voxels_of(f) for box in validation)]
            box = max(fresh, key=lambda box: sum(box.voxels_of(f) > 0 for f in unseen))
            fresh.remove(box)
            shows_something = validation or any(box.voxels_of(f) for f in features)
            if shows_something and affordable(rest := _hide(training, box)):
                training, validation = rest, [*validation, box]

        return self._record(training, validation)

    def by_tomogram(
        self, boxes: Sequence[IndexedExample], share: float, seed: int
    ) -> tuple[Boxes, Boxes]:
        """Hold out whole tomograms: at least one, but none that training needs for a feature."""
        trained, held = set(self.training), set(self.validation)
        features = {f for box in boxes for f in box.features if box.voxels_of(f)}
        names = {box.tomogram for box in boxes}
        seen = {key.source for key in trained if isinstance(key, Place)}
        wanted = math.ceil(share * len(names) - 1e-9)
        training, validation = list(boxes), list[IndexedExample]()
        known = {box.tomogram for box in boxes if box.key in held}
        order = sorted(names, key=lambda n: (n not in known, zlib.crc32(f"{n} {seed}".encode())))
        for name in order:
            own = [box for box in boxes if box.tomogram == name]
            rest = [box for box in training if box.tomogram != name]
            if (
                len({box.tomogram for box in validation}) < wanted
                and name not in seen
                and not any(box.key in trained for box in own)
                and any(box.voxels_of(f) for box in own for f in features)
                and all(any(box.voxels_of(f) for box in rest) for f in features)
            ):
                training, validation = rest, validation + own
        return self._record(training, validation)

    def _record(self, training: Boxes, validation: Boxes) -> tuple[Boxes, Boxes]:
        trained_keys = {*self.training, *(box.key for box in training)}
        held_keys = {*self.validation, *(box.key for box in validation)} - trained_keys
        self.training, self.validation = sorted(trained_keys, key=str), sorted(held_keys, key=str)
        return training, validation


def _hide(training: Boxes, held_out: IndexedExample) -> Boxes:
    rest = (box.without(held_out) for box in training)
    return [box for box in rest if box.supervised.voxels]


def _totals(boxes: Sequence[IndexedExample], features: Sequence[str]) -> list[float]:
    supervised = sum(box.supervised.voxels for box in boxes)
    return [supervised, *(sum(box.voxels_of(f) for box in boxes) for f in features)]
