"""Held-out accuracy with default settings: python benchmarks/accuracy.py [real|simulated|slices]"""

import sys

import numpy as np
from common import (
    DATA,
    HELD_OUT_SEED,
    TRAINING_SEED,
    describe_machine,
    dice,
    five_slices,
    fresh,
    new_project,
    report,
)
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

import tomoloop
from tomoloop.io.centres import read_centres


def real() -> None:
    work, folder = fresh("real"), DATA / "volume_em"
    targets = {"membranes": 0.75, "mitochondrion": 0.89}
    masks = [folder / "train" / f"{feature}.tif" for feature in targets]
    tomoloop.extract(folder / "train" / "raw.tif", masks, work / "set", feature=list(targets))
    run = tomoloop.train(work / "set", title="real", output=work / "run", minutes=5)
    results = tomoloop.segment(folder / "held_out" / "raw.tif", run.weights, work / "segmented")
    scores = tomoloop.evaluate(results, [folder / "held_out" / mask.name for mask in masks]).pooled
    for feature, target in targets.items():
        report(f"real, 5 min: {feature} Dice", f"{scores[feature].dice:.3f}", f"≥ {target}")


def particle_f1(picks: np.ndarray, true: np.ndarray) -> str:
    """Picks and particles match one to one, within the radius of the large subunit."""
    distances = np.linalg.norm(picks[:, None] - true, axis=2)
    hits = (distances[linear_sum_assignment(distances > 8)] <= 8).sum()
    score = 2 * hits / (len(picks) + len(true))
    return f"{score:.3f} ({hits} of {len(true)}, from {len(picks)} picks)"


def simulated() -> None:
    work = fresh("simulated")
    seen, unseen = (tomoloop.simulate_tomogram(seed=s) for s in (TRAINING_SEED, HELD_OUT_SEED))
    tomoloop.extract(seen.tomogram, seen.labels, work / "set", classes=seen.classes)
    run = tomoloop.train(work / "set", title="simulated", output=work / "run", minutes=2)
    found = tomoloop.predict(unseen.tomogram, run.weights)
    scores = tomoloop.evaluate(found, unseen.labels, classes=unseen.classes).pooled
    for feature, target in {"membrane": 0.90, "particle": 0.85, "filament": 0.70}.items():
        report(f"simulated, 2 min: {feature} Dice", f"{scores[feature].dice:.3f}", f"≥ {target}")
    anything = np.max(list(found.values()), axis=0) >= 0.5
    beyond = ndimage.distance_transform_edt(~unseen.lamella)
    shares = "; ".join(f"{anything[beyond > d].mean():.4%} beyond {d} voxels" for d in (0, 4))
    report("empty space that is called a feature", shares, "next to nothing")
    (path,) = tomoloop.pick(
        "particle", tomoloop.Volume(found["particle"], 10, "unseen__particle"), work
    )
    report(
        "particle F1",
        particle_f1(read_centres(path).pixels, np.array(unseen.particle_centres)),
        "≥ 0.95",
    )
    other = tomoloop.predict(unseen.tomogram, run.weights, tile=(40, 72, 88))
    difference = max(np.abs(found[feature] - other[feature]).max() for feature in found)
    report("largest difference between two tile sizes", f"{difference:.1e}", "≤ 0.01")


def slices() -> None:
    work = fresh("slices")
    seen, unseen = (tomoloop.simulate_tomogram(seed=s) for s in (TRAINING_SEED, HELD_OUT_SEED))
    project = new_project(work, {"seen": seen}, ["membrane"])
    five_slices(project, "seen", seen)
    run = tomoloop.train(project=work, title="slices", output=work / "run", minutes=1)
    found = tomoloop.predict(tomoloop.Volume(unseen.tomogram, 10), run.weights)["membrane"]
    report(
        "simulated, 5 slices, 1 min: membrane Dice",
        f"{dice(found >= 0.5, unseen.labels == 1):.3f}",
        "≥ 0.85",
    )


if __name__ == "__main__":
    describe_machine()
    cases = {case.__name__: case for case in (real, simulated, slices)}
    for name in sys.argv[1:] or cases:
        cases[name]()
