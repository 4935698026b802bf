"""The gallery's numbers and thumbnails."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from qtpy.QtGui import QIcon

from tomoloop.gui.widgets import as_pixmap, shortened
from tomoloop.io.project.document import ProjectFile
from tomoloop.io.segmentations import level
from tomoloop.ops.metrics import threshold_index
from tomoloop.tasks.segment.review import Overview, Summary

Overviews = Mapping[str, Overview]


def gallery_rows(
    overviews: Overviews, runs: Sequence[str], document: ProjectFile, feature: str, threshold: float
) -> tuple[list[str], dict[Any, Sequence[Any]]]:
    """The amount of each feature and, for one of them, confidence and Dice."""
    scored = any(feature in entry.references for entry in document.tomograms)
    names = document.feature_names

    def number(value: float | None, digits: int) -> float | None:
        return None if value is None or np.isnan(value) else round(float(value), digits)

    def dice(summary: Summary | None) -> float | None:
        return (
            summary.score.plain.dice[threshold_index(threshold)]
            if summary and summary.score
            else None
        )

    rows: dict[Any, Sequence[Any]] = {}
    for name, overview in overviews.items():
        by_run = [overview.summaries.get(run, {}) for run in runs] or [{}]
        own = by_run[0]
        amounts = [number(100 * own[f].share(threshold), 2) if f in own else None for f in names]
        sure = number(own[feature].confidence, 2) if feature in own else None
        dices = [number(dice(summaries.get(feature)), 3) for summaries in by_run] if scored else []
        rows[name] = (name, *amounts, sure, *dices)
    dice_headings = ["Dice", "Dice\nother"][: max(1, len(runs))] if scored else []
    short = shortened(names, 17)
    return ["Tomogram", *(f"%\n{name}" for name in short), "Sure", *dice_headings], rows


def gallery_icons(
    overviews: Overviews, run: str | None, document: ProjectFile, threshold: float
) -> dict[Any, QIcon]:
    icons = {}
    for name, overview in overviews.items():
        low, high = np.percentile(overview.picture, (1, 99))
        grey = np.clip((overview.picture - low) / ((high - low) or 1), 0, 1) * 255
        rgb = np.repeat(grey[..., None], 3, axis=2)
        for feature, summary in overview.summaries.get(str(run), {}).items():
            if feature in document.feature_names:
                colour = list(bytes.fromhex(document.feature(feature).colour[1:]))
                rgb[summary.picture >= level(threshold) / 2] = colour
        icons[name] = QIcon(pixmap := as_pixmap(rgb))
        icons[name].addPixmap(pixmap, QIcon.Mode.Selected)  # Or Qt would tint it.
    return icons
