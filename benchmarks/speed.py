"""Time and memory of each command and function: python benchmarks/speed.py [--easymode]

With --easymode it also installs easymode 1.2.6 into an environment of its own, which takes
Python 3.11 and 8 GB of memory, and times its default network in the same run.
"""

import json
import math
import os
import subprocess
import sys
import time
import venv
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import (
    TOMOLOOP,
    TRAINING_SEED,
    WORK,
    describe_machine,
    fresh,
    report,
    timed,
    write_repeated,
)

import tomoloop
from tomoloop.geometry import Shape, format_shape
from tomoloop.simulate import Simulation

USUAL = (310, 620, 620)
SHAPES = ((75, 203, 187), USUAL, (413, 1021, 733))
CLASSES = "1=membrane,2=particle,3=filament"

EASYMODE_NEEDS = "tensorflow-cpu==2.15.1 numpy<2 mrcfile scipy scikit-image huggingface_hub requests tifffile psutil starfile lxml tqdm"
EASYMODE_WEIGHTS = """
import sys, numpy
from easymode.segmentation.models.unet_membrain_groupnorm import create
network = create()
network(numpy.zeros((1, 32, 32, 32, 1), "float32"))
network.save_weights(sys.argv[1])
"""


def seconds_of(function: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def ours(work: Path, simulation: Simulation) -> float:
    """Returns the seconds that `segment` takes on the usual size."""
    report("`tomoloop --help`", f"{timed(*TOMOLOOP, '--help')[0]:.2f} s")
    tomoloop.extract(
        tomoloop.Volume(simulation.tomogram, 10), simulation.labels, work / "set", classes=CLASSES
    )
    model = tomoloop.train(work / "set", title="model", output=work / "model", epochs=2).weights
    usual = math.nan
    for shape in SHAPES:
        data = write_repeated(work / "tomogram.mrc", simulation.tomogram, shape)
        labels = write_repeated(work / "labels.mrc", simulation.labels, shape)
        output = {"output": work / "segmented", "overwrite": True}
        segment = {"data": data, "model": model, **output}
        jobs = {
            "extract": {
                "data": data,
                "labels": labels,
                "classes": CLASSES,
                "output": work / "cut",
                "overwrite": True,
            },
            "segment": segment,
            "evaluate": {"prediction": work / "segmented", "labels": labels, "classes": CLASSES},
        }
        if shape == USUAL:
            jobs["segment --tta 2"] = segment | {"tta": 2}
            jobs["segment, resampled from 7.7 to 10 Å"] = segment | {"override_header_apix": 7.7}
        for name, options in jobs.items():
            command = name.replace(",", " ").split()[0]
            flags = [
                f"--{key}" if value is True else f"--{key}={value}"
                for key, value in options.items()
            ]
            seconds, memory = timed(*TOMOLOOP, command, *flags)
            in_python = seconds_of(getattr(tomoloop, command), **options)
            is_target = (name, shape) == ("segment", USUAL)
            usual = seconds if is_target else usual
            measured = f"command {seconds:.1f} s, {memory:.2f} GB; Python {in_python:.1f} s"
            report(f"{name}, {format_shape(shape)}", measured, "≤ 30 s, ≤ 2 GB" * is_target)
    return usual


def easymode_rate(work: Path, tomogram: np.ndarray) -> float:
    """Voxels through its network each second, with no charge for start-up, padding or overlap."""
    environment = Path(os.environ.get("EASYMODE_ENVIRONMENT", WORK / "easymode"))
    python, program = environment / "bin" / "python", environment / "bin" / "easymode"
    if not program.exists():
        venv.create(environment, with_pip=True)
        for packages in (EASYMODE_NEEDS.split(), ["--no-deps", "easymode==1.2.6"]):
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    offline = {"HF_HUB_OFFLINE": "1", "HOME": str(work)}
    # Random weights take as long as trained ones.
    timed(python, "-c", EASYMODE_WEIGHTS, work / "peer.h5", environment=offline)
    card = {"apix": 10, "arch": "unet-membrain-groupnorm", "normalization": "global_mad"}
    (work / "peer.json").write_text(json.dumps(card))

    def run(shape: Shape) -> tuple[int, float]:
        data = write_repeated(work / f"{shape[0]}.mrc", tomogram, shape)
        flags = "--model", work / "peer.h5", "--data", data, "--output", work / "peer", "--tta", 1
        seconds, memory = timed(program, "segment", *flags, environment=offline)
        assert (work / "peer" / f"{shape[0]}__peer.mrc").exists()
        report(f"easymode segment, {format_shape(shape)}", f"{seconds:.1f} s, {memory:.1f} GB")
        return math.prod(n + 32 for n in shape), seconds  # It pads each face by 16.

    (few, brief), (many, long) = run((32, 32, 32)), run((64, 128, 128))
    return (many - few) / (long - brief)


if __name__ == "__main__":
    describe_machine()
    folder, simulated = fresh("speed"), tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    our_rate = math.prod(USUAL) / ours(folder, simulated)
    if "--easymode" in sys.argv:
        their_rate = easymode_rate(folder, simulated.tomogram)
        rates = f"{our_rate / 1e6:.1f} against {their_rate / 1e6:.3f} Mvoxel/s"
        report("voxel rate over easymode's", f"{our_rate / their_rate:.0f}x ({rates})", "≥ 100x")
