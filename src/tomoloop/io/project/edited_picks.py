"""Picks that the user has corrected. They outlive the model and settings that first made them."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from tomoloop.geometry import Vector
from tomoloop.io.documents import Document
from tomoloop.io.picks import Picks
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.project.folder import Project


class EditedPicks(Document):
    kind: ClassVar[str] = "list of picks"
    points: list[Vector]
    filaments: list[int] | None = None
    tangents: list[Vector] | None = None


def path(project: Project, entry: TomogramEntry, feature: str) -> Path:
    return project.paint(entry).folder / f"picks_{project.document.feature(feature).value}.json"


def read(file: Path) -> Picks:
    saved = EditedPicks.read(file)
    points = np.reshape(saved.points, (-1, 3))
    if saved.filaments is None:
        return Picks(points)
    return Picks(points, np.array(saved.filaments), np.array(saved.tangents))


def write(file: Path, picks: Picks) -> None:
    arrays = {name: values.tolist() for name, values in vars(picks).items() if values is not None}
    EditedPicks(**arrays).write(file)
