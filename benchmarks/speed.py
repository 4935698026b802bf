"""Time and memory of each command and function: python benchmarks/speed.py"""

import time

from common import (
    TOMOLOOP,
    TRAINING_SEED,
    USUAL,
    describe_machine,
    fresh,
    report,
    timed,
    write_repeated,
)

import tomoloop
from tomoloop.geometry import format_shape

SHAPES = ((75, 203, 187), USUAL, (413, 1021, 733))
CLASSES = "1=membrane,2=particle,3=filament"
TARGETS = {"segment": "≤ 30 s, ≤ 2 GB", "pick particle": "≤ 5 s", "pick filament": "≤ 5 s"}


def measure(command: str, options: dict[str, object]) -> str:
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    words = [flag.removeprefix("--feature=") for flag in flags]
    seconds, memory = timed(*TOMOLOOP, command, *words)
    started = time.perf_counter()
    getattr(tomoloop, command)(**options)
    return f"command {seconds:.1f} s, {memory:.2f} GB; Python {time.perf_counter() - started:.1f} s"


def main() -> None:
    work, simulation = fresh("speed"), tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    report("`tomoloop --help`", f"{timed(*TOMOLOOP, '--help')[0]:.2f} s")
    tomoloop.extract(
        tomoloop.Volume(simulation.tomogram, 10), simulation.labels, work / "set", classes=CLASSES
    )
    model = tomoloop.train(work / "set", title="model", output=work / "model", epochs=4).weights
    for shape in SHAPES:
        data = write_repeated(work / "tomogram.mrc", simulation.tomogram, shape)
        labels = {
            "labels": write_repeated(work / "labels.mrc", simulation.labels, shape),
            "classes": CLASSES,
        }
        segment = {"data": data, "model": model, "output": work / "segmented", "overwrite": True}
        pick = {"data": work / "segmented", "output": work / "picks", "overwrite": True}
        jobs = {
            "extract": {"data": data, "output": work / "cut", "overwrite": True, **labels},
            "segment": segment,
            "evaluate": {"prediction": work / "segmented", **labels},
            "pick particle": {"feature": "particle", **pick},
            "pick filament": {"feature": "filament", "filament": True, **pick},
        }
        if shape == USUAL:
            jobs["segment with --tta 2"] = segment | {"tta": 2}
            jobs["segment from 7.7 to 10 Å"] = segment | {"override_header_apix": 7.7}
        for name, options in jobs.items():
            target = TARGETS.get(name, "") if shape == USUAL else ""
            report(f"{name}, {format_shape(shape)}", measure(name.split()[0], options), target)


if __name__ == "__main__":
    describe_machine()
    main()
