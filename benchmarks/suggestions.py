"""Suggested boxes against random ones, with a simulated annotator: python benchmarks/suggestions.py

Each seed starts from one slice box on each feature, in a project of two simulated tomograms.
Each round adds boxes, trains a new model for a fixed number of steps, and scores the mean Dice of
the three features on a third tomogram. Random boxes lie anywhere in the lamella, as a person
would place them: none is wasted on the empty space.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from common import (
    HELD_OUT_SEED,
    TRAINING_SEED,
    WORK,
    annotate,
    describe_machine,
    dice,
    fresh,
    new_project,
    report,
)

import tomoloop
from tomoloop.events import run
from tomoloop.geometry import Region
from tomoloop.settings import PredictSettings
from tomoloop.simulate import CLASSES, Simulation
from tomoloop.tasks.segment.suggest import suggest

EDGE = 64
COUNTS = {"suggested": (3, 6, 9, 12, 24), "random": (3, 12, 24, 48)}
STEPS = 500


def curve(strategy: str, seed: int, pool: dict[str, Simulation], unseen: Simulation) -> list[float]:
    work, rng = fresh("suggestions"), np.random.default_rng(seed)
    project = new_project(work, pool, list(CLASSES.values()))

    def add(name: str, centre: object) -> None:
        region = Region.around(centre, (1, EDGE, EDGE)) & Region.of(unseen.labels.shape)
        annotate(project, name, pool[name], region)

    first, scores, model, placed = next(iter(pool)), [], Path(), len(CLASSES)
    for value in CLASSES:
        add(first, rng.choice(np.argwhere(pool[first].labels == value)))
    for count in COUNTS[strategy]:
        if strategy == "random":
            for name in rng.choice(list(pool), count - placed):
                add(name, rng.choice(np.argwhere(pool[name].lamella)))
        elif count > placed:
            job = suggest(project, PredictSettings(model=model), EDGE, count - placed)
            for suggestion in run(job, lambda event: None):
                add(suggestion.tomogram, suggestion.centre)
        placed = count
        budget = {"epochs": 1, "steps_per_epoch": STEPS, "validation": 0, "seed": seed}
        model = tomoloop.train(
            project=work, title="model", output=work / str(count), **budget
        ).weights
        found = tomoloop.predict(tomoloop.Volume(unseen.tomogram, 10), model)
        scores.append(
            float(np.mean([dice(found[f] >= 0.5, unseen.labels == v) for v, f in CLASSES.items()]))
        )
    project.close()
    print(f"seed {seed}, {strategy}: {np.round(scores, 3)}", flush=True)
    return scores


def boxes_to_reach(goal: float, counts: tuple[int, ...], scores: np.ndarray) -> float:
    """Interpolated in the logarithm of the count. Infinite if the curve never gets there."""
    best = np.maximum.accumulate(scores)
    return float(np.exp(np.interp(goal, best, np.log(counts), right=np.inf)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    describe_machine()
    curves: dict[str, list[list[float]]] = {strategy: [] for strategy in COUNTS}
    for seed in seeds:
        pool = {
            f"pool_{n}": tomoloop.simulate_tomogram(seed=TRAINING_SEED + 2 * seed + n)
            for n in (0, 1)
        }
        unseen = tomoloop.simulate_tomogram(seed=HELD_OUT_SEED + seed)
        for strategy in COUNTS:
            curves[strategy].append(curve(strategy, seed, pool, unseen))
    (WORK / "suggestions.json").write_text(json.dumps({"counts": COUNTS, "curves": curves}))
    means = {strategy: np.mean(scores, axis=0) for strategy, scores in curves.items()}
    for strategy, counts in COUNTS.items():
        points = zip(counts, means[strategy], np.std(curves[strategy], axis=0), strict=True)
        report(
            f"{strategy} boxes: Dice", ", ".join(f"{n}: {m:.3f} ± {s:.3f}" for n, m, s in points)
        )
    for count, goal in list(zip(COUNTS["random"], means["random"], strict=True))[1:]:
        needed = boxes_to_reach(goal, COUNTS["suggested"], means["suggested"])
        report(
            f"suggested boxes to match {count} random ones (Dice {goal:.3f})",
            f"{needed:.1f}",
            f"≤ {count // 2}",
        )
