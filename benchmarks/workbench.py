"""Kinds of network at equal time, and what augmentation costs:
python benchmarks/workbench.py [networks|augmentation]. `networks` needs the encoders extra."""

import sys
import time
from collections import Counter

from common import DATA, TRAINING_SEED, describe_machine, fresh, report

import tomoloop
from tomoloop.events import Step, run
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment.train import segmentation_trainer

MINUTES = 1
NETWORKS = {
    "2D": {"dimensions": "2d"},
    "2.5D, 5 slices": {"dimensions": "2.5d"},
    "3D": {},
    "2D U-Net on ImageNet ResNet-18": {"encoder": "resnet18"},
}


def networks() -> None:
    work, folder = fresh("networks"), DATA / "volume_em"
    features = ["membranes", "mitochondrion"]
    masks = {part: [folder / part / f"{f}.tif" for f in features] for part in ("train", "held_out")}
    tomoloop.extract(folder / "train" / "raw.tif", masks["train"], work / "set", feature=features)
    for name, options in NETWORKS.items():
        events = Counter()
        model = tomoloop.train(
            work / "set",
            title="m",
            output=fresh("network"),
            minutes=MINUTES,
            on_event=lambda event, events=events: events.update([type(event)]),
            **options,
        )
        found = tomoloop.predict(folder / "held_out" / "raw.tif", model.weights)
        scores = tomoloop.evaluate(found, masks["held_out"]).pooled
        dice = ", ".join(f"{feature} {scores[feature].dice:.3f}" for feature in features)
        report(f"{name}, {MINUTES} min", f"{dice}; {events[Step]} steps")


def augmentation() -> None:
    work, one = fresh("augmentation"), tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    tomoloop.extract(one.tomogram, one.labels, work / "set", classes=one.classes)
    for dimensions in ("3d", "2d"):
        common = {
            "data": work / "set",
            "title": "a",
            "output": work / "run",
            "dimensions": dimensions,
        }
        plain, augmented = (
            run(segmentation_trainer(TrainSettings.parse(common | {"augment": on})), lambda _: None)
            for on in (False, True)
        )
        extra = whole = 0.0
        for step in range(200):
            times = [time.perf_counter()]
            plain.batch_at(step)
            times.append(time.perf_counter())
            batch = augmented.batch_at(step)
            times.append(time.perf_counter())
            augmented.update(batch, 1e-3)
            extra += (times[2] - times[1]) - (times[1] - times[0])
            whole += time.perf_counter() - times[1]
        report(
            f"default augmentation, {dimensions}",
            f"{extra / whole:.1%} of a step of {whole * 5:.0f} ms",
            "≤ 15%",
        )


if __name__ == "__main__":
    describe_machine()
    cases = {case.__name__: case for case in (networks, augmentation)}
    for name in sys.argv[1:] or cases:
        cases[name]()
