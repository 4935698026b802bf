"""Denoising, on tomograms that training never saw:
python benchmarks/denoising.py [methods|single|backprojected|distilled|timing|peer]"""

import subprocess
import sys

import numpy as np
from backprojection import reconstruct
from common import (
    HELD_OUT_SEED,
    HERE,
    TOMOLOOP,
    TRAINING_SEED,
    USUAL,
    describe_machine,
    environment,
    fresh,
    measure,
    report,
    write_repeated,
)
from scipy import fft, ndimage

import tomoloop
from tomoloop.ops import optics

PEER_MINUTES = 20


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1])


def in_wedge(values: np.ndarray) -> np.ndarray:
    kz, _, kx = optics.frequencies(values.shape)
    return fft.irfftn(fft.rfftn(values) * ~optics.measured(kz, kx, (-60, 60)), values.shape)


def denoised(run: object, **inputs: object) -> np.ndarray:
    (path,) = tomoloop.denoise(model=run.weights, output=run.folder, overwrite=True, **inputs)
    return np.array(tomoloop.read_volume(path).data)


def train(seen: object, method: str, minutes: float) -> object:
    options = {"title": method, "output": fresh(method), "method": method, "minutes": minutes}
    return tomoloop.train_denoiser(seen.even, seen.odd, **options)


def scores(found: np.ndarray, unseen: object) -> str:
    return (
        f"noise-free {correlation(found, unseen.clean):.3f}, "
        f"complete {correlation(found, unseen.complete):.3f}, "
        f"wedge {correlation(in_wedge(found), in_wedge(unseen.complete)):.3f}"
    )


def compare(label: str, seen: object, unseen: object, budgets: dict[str, float]) -> None:
    blurred = (ndimage.gaussian_filter(unseen.tomogram, s) for s in np.arange(0.75, 3.1, 0.25))
    best = max(correlation(one, unseen.clean) for one in blurred)
    raw = correlation(unseen.tomogram, unseen.clean)
    report(f"{label}: raw, and the best Gaussian filter", f"{raw:.3f}, {best:.3f}")
    for method, minutes in budgets.items():
        run = train(seen, method, minutes)
        found = denoised(run, even=unseen.even, odd=unseen.odd)
        whole = denoised(run, data=unseen.tomogram)
        seam = np.abs(denoised(run, data=unseen.tomogram, tile=(40, 72, 88)) - whole).max()
        report(f"{label}: {method}, {minutes} min, halves", scores(found, unseen))
        report(
            "the same, whole", f"{scores(whole, unseen)}; tiles differ by {seam / whole.std():.0e}"
        )


def methods() -> None:
    seen, unseen = (tomoloop.simulate_tomogram(seed=s) for s in (TRAINING_SEED, HELD_OUT_SEED))
    compare("our simulator", seen, unseen, {"n2n": 2, "ddw": 2, "iso": 2})


def single() -> None:
    seen, unseen = (tomoloop.simulate_tomogram(seed=s) for s in (TRAINING_SEED, HELD_OUT_SEED))
    options = {"title": "single", "output": fresh("single"), "method": "iso", "minutes": 1}
    run = tomoloop.train_denoiser(data=seen.tomogram, **options)
    report("iso from a single map, 1 min", scores(denoised(run, data=unseen.tomogram), unseen))


def backprojected() -> None:
    """Its noise is mostly fine, so it takes a lower SNR to trouble a Gaussian filter as much."""
    seen, unseen = (reconstruct(seed=s, snr=0.0125) for s in (TRAINING_SEED, HELD_OUT_SEED))
    compare("back-projected", seen, unseen, {"n2n": 2, "ddw": 1, "iso": 1})


def distilled() -> None:
    conditions = ({"snr": 0.07, "defocus": 50_000}, {"snr": 0.15, "defocus": 30_000})
    unseen = tomoloop.simulate_tomogram(seed=HELD_OUT_SEED)
    work, raw = fresh("distilled"), correlation(unseen.tomogram, unseen.clean)
    gains = []
    for number, condition in enumerate(conditions):
        seen = tomoloop.simulate_tomogram(seed=TRAINING_SEED + number, **condition)
        teacher = train(seen, "n2n", 1)
        gains.append(
            correlation(denoised(teacher, even=unseen.even, odd=unseen.odd), unseen.clean) - raw
        )
        result = denoised(teacher, even=seen.even, odd=seen.odd)
        for kind, values in (("raw", seen.tomogram), ("denoised", result)):
            tomoloop.write_volume(work / kind / str(number) / "TS.mrc", tomoloop.Volume(values, 10))
    data, targets = (work / kind / "*" / "TS.mrc" for kind in ("raw", "denoised"))
    student = tomoloop.distill(data, targets, title="student", output=work / "run", minutes=1)
    gain = correlation(denoised(student, data=unseen.tomogram), unseen.clean) - raw
    listed = ", ".join(f"{one:.3f}" for one in gains)
    report(
        "gain of the student; of its teachers",
        f"{gain:.3f}; {listed}: {gain / max(gains):.1%} of the better",
        "≥ 95%",
    )


def timing() -> None:
    """From halves. speed.py times whole reconstructions."""
    work, one = fresh("denoise_timing"), tomoloop.simulate_tomogram(seed=HELD_OUT_SEED)
    model = train(one, "n2n", 0.05).weights
    even, odd = (
        write_repeated(work / f"TS_{h}.mrc", getattr(one, h), USUAL) for h in ("even", "odd")
    )
    flags = "--model", model, "--even", even, "--odd", odd, "--output", work / "out"
    cost = measure(*TOMOLOOP, "denoise", *flags)
    report("denoise halves", f"{cost.seconds:.1f} s, {cost.resident:.1f} GB", "45 s, 2 GB")


def peer() -> None:
    seen, unseen = (tomoloop.simulate_tomogram(seed=s) for s in (TRAINING_SEED, HELD_OUT_SEED))
    work = fresh("careamics")
    np.savez(work / "halves.npz", even=seen.even, odd=seen.odd, unseen=[unseen.even, unseen.odd])
    python = environment("careamics", ["torch==2.11.0", "torchvision==0.26.0", "careamics==0.3.5"])
    script = HERE / "peers" / "careamics_n2n.py"
    subprocess.run(
        [python, script, str(PEER_MINUTES)], cwd=work, check=True, stdout=subprocess.DEVNULL
    )
    theirs = correlation(np.load(work / "denoised.npy"), unseen.clean)
    report(f"CAREamics, {PEER_MINUTES} min", f"{theirs:.3f}")
    for minutes in (0.25, 0.5, 1, 2, 4):
        ours = correlation(
            denoised(train(seen, "n2n", minutes), even=unseen.even, odd=unseen.odd), unseen.clean
        )
        report(f"tomoloop, {minutes} min", f"{ours:.3f}", f"≥ {theirs:.3f} within 4 min")
        if ours >= theirs:
            break


if __name__ == "__main__":
    describe_machine()
    cases = {
        case.__name__: case for case in (methods, single, backprojected, distilled, timing, peer)
    }
    for name in sys.argv[1:] or cases:
        cases[name]()
