"""Confusion matrices."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomoloop.io.documents import cell_text, read_text, write_table
from tomoloop.io.guards import reading

SUFFIX = ".confusion.csv"


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: NDArray[np.int64]
    """Rows are the true classes, and columns the predicted ones."""

    @classmethod
    def of(
        cls, true: Sequence[str], found: Sequence[str], known: Sequence[str] = ()
    ) -> "Confusion":
        classes = list(dict.fromkeys([*known, *sorted({*true, *found})]))
        counts = np.zeros((len(classes),) * 2, np.int64)
        for one, other in zip(true, found, strict=True):
            counts[classes.index(one), classes.index(other)] += 1
        return cls(classes, counts)

    @classmethod
    def read(cls, path: Path) -> "Confusion":
        with reading(path, "a confusion matrix", "Evaluate again."):
            _, *rows = filter(any, csv.reader(read_text(path).splitlines()))
            counts = np.array([row[1:] for row in rows], np.int64)
        return cls([cell_text(row[0]) for row in rows], counts)

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / self.counts.sum())

    @property
    def macro_f1(self) -> float:
        """Over the classes that occur on either side."""
        both = self.counts.sum(0) + self.counts.sum(1)
        return float(np.mean(2 * self.counts.diagonal()[both > 0] / both[both > 0]))

    def rows(self) -> list[dict[str, object]]:
        return [
            {"true / predicted": name, **dict(zip(self.classes, row, strict=True))}
            for name, row in zip(self.classes, self.counts.tolist(), strict=True)
        ]

    def write(self, path: Path) -> None:
        write_table(path, self.rows())
