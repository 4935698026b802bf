"""Side by side with easymode 1.2.6: python benchmarks/peer.py [speed|agreement|training]

It installs easymode into an environment of its own, which takes Python 3.11 and 20 GB of memory.
"""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import (
    TOMOLOOP,
    TRAINING_SEED,
    USUAL,
    Cost,
    describe_machine,
    environment,
    fresh,
    measure,
    report,
    write_repeated,
)

import tomoloop
from tomoloop.geometry import Shape, format_shape

NEEDS = "tensorflow-cpu==2.15.1 numpy<2 mrcfile scipy scikit-image huggingface_hub requests "
NEEDS += "tifffile psutil starfile lxml tqdm"
PYTHON = environment("easymode", NEEDS.split(), ["--no-deps", "easymode==1.2.6"])
EASYMODE = PYTHON.with_name("easymode")
# Random weights take as long as trained ones.
SAVE_WEIGHTS = """
import importlib, sys, numpy
network = importlib.import_module("easymode.segmentation.models." + sys.argv[2]).create()
network(numpy.zeros((1, 32, 32, 32, 1), "float32"))
network.save_weights(sys.argv[1])
"""
GROUP_NORM = """
import numpy, tensorflow
for shape in (64, 64, 64), (96, 160, 160), (160, 256, 256):
    x = numpy.random.default_rng(0).standard_normal((1, *shape, 32), dtype="f4") + 1
    y = tensorflow.keras.layers.GroupNormalization(8)(x).numpy()[..., :4]
    print(f"Keras group norm of {shape}: mean {y.mean(dtype='f8'):.3f}, sd {y.std(dtype='f8'):.3f}")
"""


def offline(work: Path) -> dict[str, str]:
    return {"HF_HUB_OFFLINE": "1", "HOME": str(work)}


def new_model(work: Path, name: str, arch: str, normalization: str) -> Path:
    weights = work / f"{name}.h5"
    measure(PYTHON, "-c", SAVE_WEIGHTS, weights, arch.replace("-", "_"), environment=offline(work))
    card = {"apix": 10, "arch": arch, "normalization": normalization}
    weights.with_suffix(".json").write_text(json.dumps(card))
    return weights


def both(work: Path, model: Path, data: Path, *more: object) -> tuple[list[Cost], str]:
    """Their and our seconds and GB for one command line, and how well the results agree."""
    costs, results = [], []
    for name, program in (("theirs", [EASYMODE]), ("ours", TOMOLOOP)):
        flags = "--model", model, "--data", data, "--output", work / name, "--format", "float32"
        costs.append(
            measure(*program, "segment", *flags, "--overwrite", *more, environment=offline(work))
        )
        results.append(
            tomoloop.read_volume(work / name / f"{data.stem}__{model.stem}.mrc").data.ravel()
        )
    difference, correlation = np.abs(results[0] - results[1]).max(), np.corrcoef(results)[0, 1]
    return costs, f"differs by {difference:.1e}, correlation {correlation:.5f}"


def speed(tomogram: np.ndarray, labels: np.ndarray) -> None:
    work = fresh("peer")
    new_model(work, "full", "unet-membrain-groupnorm", "global_mad")

    def compare(shape: Shape, tta: int) -> np.ndarray:
        data = write_repeated(work / "tomogram.mrc", tomogram, shape)
        (theirs, ours), agreement = both(work, work / "full.h5", data, "--tta", tta)
        costs = "; ".join(
            f"{name} {cost.seconds:.1f} s, {cost.resident:.1f} GB"
            for name, cost in {"easymode": theirs, "tomoloop": ours}.items()
        )
        ratios = f"{theirs.seconds / ours.seconds:.1f}x, "
        ratios += f"{ours.resident / theirs.resident:.0%} of the memory"
        report(
            f"same weights, {format_shape(shape)}, --tta {tta}",
            f"{ratios} ({costs}; {agreement})",
            "≥ 2.5x, ≤ 60%",
        )
        return np.array([theirs.seconds, ours.seconds])

    compare((45, 101, 83), 2)
    # These take one and four of easymode's default tiles, and the usual size takes 64.
    one, four = compare((128, 224, 224), 1), compare((128, 352, 352), 1)
    their_tile, our_tile = (four - one) / 3
    each = f"{their_tile / our_tile:.1f}x ({their_tile:.1f} s against our {our_tile:.1f} s)"
    report("each further tile", each, "≥ 2.5x")
    their_seconds = one[0] + 63 * their_tile
    tomoloop.extract(tomoloop.Volume(tomogram, 10), labels, work / "set", classes="1=membrane")
    model = tomoloop.train(work / "set", title="model", output=work / "model", epochs=1).weights
    data = write_repeated(work / "usual.mrc", tomogram, USUAL)
    seconds = measure(
        *TOMOLOOP, "segment", "--model", model, "--data", data, "--output", work
    ).seconds
    times = f"{seconds:.1f} s against {their_seconds:.0f} s"
    report(
        "our default network over easymode's", f"{their_seconds / seconds:.0f}x ({times})", "≥ 100x"
    )
    ours, theirs = math.prod(USUAL) / seconds / 1e6, 160 * 256 * 256 / their_tile / 1e6
    rates = f"{ours:.1f} against {theirs:.2f} Mvoxel/s"
    report("the same, if easymode's tiles did not overlap", f"{ours / theirs:.0f}x ({rates})")


def agreement(tomogram: np.ndarray, labels: np.ndarray) -> None:
    """What the reference outputs leave out: several tiles, odd sizes and strong resampling."""
    work = fresh("peer")
    subprocess.run([PYTHON, "-c", GROUP_NORM], check=True, stderr=subprocess.DEVNULL)
    data = write_repeated(work / "tomogram.mrc", tomogram, (29, 31, 61))
    tiles = "--tile 64x64x64 --overlap 16"
    for normalization, flags in (
        ("global_mad", f"{tiles} --tta 1"),
        ("global_mad", f"{tiles} --tta 2"),
        ("local", f"{tiles} --tta 1"),
        ("global_std", "--override-header-apix 4 --tta 1"),
        ("global_mad", "--override-header-apix 21 --tta 1"),
    ):
        model = new_model(work, "lite", "unet-membrain-groupnorm-lite", normalization)
        report(f"{normalization}, {flags}", both(work, model, data, *flags.split())[1])


def training(tomogram: np.ndarray, labels: np.ndarray) -> None:
    work = fresh("peer")
    tomoloop.extract(tomoloop.Volume(tomogram, 10), labels, work / "set", classes="1=membrane")
    flags = (
        "--arch unet-membrain-groupnorm-lite --size 32x32x32 --epochs 1 --batch_size 1 --title m"
    )
    cost = measure(
        EASYMODE,
        "train",
        "--data",
        work / "set",
        "--output",
        work / "m",
        *flags.split(),
        environment=offline(work),
    )
    small = write_repeated(work / "tomogram.mrc", tomogram, (32, 64, 64))
    outcome = both(work, work / "m" / "m.h5", small, "--tta", 1)[1]
    report(
        "easymode trains on our set, and we run its model",
        f"one epoch in {cost.seconds:.0f} s; {outcome}",
    )


if __name__ == "__main__":
    describe_machine()
    simulation = tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    cases = {case.__name__: case for case in (speed, agreement, training)}
    for chosen in sys.argv[1:] or cases:
        cases[chosen](simulation.tomogram, simulation.labels)
