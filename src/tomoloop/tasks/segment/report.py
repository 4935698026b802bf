"""The result of an evaluation, as rows, JSON and plots."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tomoloop.io.atomic import staged, write_text
from tomoloop.io.documents import write_table
from tomoloop.ops.metrics import THRESHOLDS, Curves, curves, threshold_index

FORMAT_VERSION = 1
HALF = threshold_index(0.5)
POOLED = "(pooled)"


@dataclass(frozen=True)
class Score:
    """`tomogram` is None for the voxels of all tomograms together."""

    tomogram: str | None
    feature: str
    plain: Curves
    tolerant: Curves

    @classmethod
    def of(cls, tomogram: str | None, feature: str, histograms: Any) -> "Score":
        return cls(tomogram, feature, *curves(histograms))

    @property
    def dice(self) -> float:
        """At a threshold of 0.5."""
        return float(self.plain.dice[HALF])

    def summary(self) -> dict[str, Any]:
        best = int(np.nan_to_num(self.plain.dice).argmax())
        return {
            "tomogram": self.tomogram or POOLED,
            "feature": self.feature,
            **{name: float(values[HALF]) for name, values in asdict(self.plain).items()},
            **{f"tolerant_{k}": float(values[HALF]) for k, values in asdict(self.tolerant).items()},
            "best_threshold": float(THRESHOLDS[best]),
            "best_dice": float(self.plain.dice[best]),
        }


@dataclass(frozen=True)
class Evaluation:
    tolerance: float
    scores: list[Score]
    pooled: dict[str, Score]

    def rows(self) -> list[dict[str, Any]]:
        return [score.summary() for score in (*self.scores, *self.pooled.values())]

    def write(self, folder: Path) -> None:
        def entry(score: Score) -> dict[str, Any]:
            return score.summary() | {
                "plain": asdict(score.plain),
                "tolerant": asdict(score.tolerant),
            }

        document = {
            "format_version": FORMAT_VERSION,
            "tolerance": self.tolerance,
            "thresholds": THRESHOLDS,
            "pooled": [entry(score) for score in self.pooled.values()],
            "tomograms": [entry(score) for score in self.scores],
        }
        write_text(folder / "evaluation.json", json.dumps(_plain(document), indent=1) + "\n")
        write_table(folder / "evaluation.csv", self.rows())
        with staged(folder / "evaluation.png") as partial:
            self._plot(partial)

    def _plot(self, path: Path) -> None:
        from matplotlib.figure import Figure  # Slow to import, and seldom needed.

        figure = Figure((9.5, 3.6 * len(self.pooled)), layout="constrained")
        grid = figure.subplots(len(self.pooled), 2, squeeze=False)
        for (by_threshold, trade_off), (feature, pooled) in zip(
            grid, self.pooled.items(), strict=True
        ):
            for score in (score for score in self.scores if score.feature == feature):
                trade_off.plot(score.plain.recall, score.plain.precision, color="0.8")
            kinds = (
                ("plain", pooled.plain, "-"),
                (f"within {self.tolerance:g} voxels", pooled.tolerant, "--"),
            )
            for kind, curve, line in kinds:
                for colour, (name, values) in enumerate(asdict(curve).items()):
                    by_threshold.plot(
                        THRESHOLDS, values, f"C{colour}{line}", label=f"{name}, {kind}"
                    )
                trade_off.plot(curve.recall, curve.precision, f"k{line}", label=f"pooled, {kind}")
            by_threshold.set_title(feature, parse_math=False)
            trade_off.set_title(f"Dice {pooled.dice:.3f} at 0.5 (grey: each tomogram)")
            by_threshold.set(xlabel="threshold")
            trade_off.set(xlabel="recall", ylabel="precision")
            for axes in (by_threshold, trade_off):
                axes.set(xlim=(0, 1.01), ylim=(0, 1.02))
                axes.legend(fontsize="small", loc="lower left")
        figure.savefig(path, format="png", dpi=110)


def _plain(value: Any) -> Any:
    """JSON has no arrays and no NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return round(float(value), 6) if np.isfinite(value) else None
    return value
