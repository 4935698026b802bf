"""Every figure for GPUs, with neither napari nor public data: python benchmarks/gpu.py

`--rehearse` runs it on tiny inputs and a CPU, which checks the script and measures nothing.
"""

import sys
import time
from pathlib import Path

import torch
from common import (
    TOMOLOOP,
    TRAINING_SEED,
    USUAL,
    describe_machine,
    fresh,
    measure,
    report,
    write_repeated,
)
from limits import best_time

import tomoloop
from tomoloop.engine.devices import choose_device
from tomoloop.events import Step
from tomoloop.geometry import Region
from tomoloop.io.models import ModelCard
from tomoloop.networks.plan import EASYMODE_NETWORKS
from tomoloop.tasks.model import Model

REHEARSAL = "--rehearse" in sys.argv
ONE = "cpu" if REHEARSAL else "0"
ALL = "cpu,cpu" if REHEARSAL else ",".join(map(str, range(torch.cuda.device_count())))
SHAPE, TILE, TOMOGRAMS, STEPS = (
    ((40, 64, 64), (32, 32, 32), 2, 4) if REHEARSAL else (USUAL, (160, 256, 256), 12, 60)
)


def training(data: Path, gpu: str, xla: bool) -> Path:
    """One stretch of steps is timed, and the next is profiled. The first only warms up."""
    kinds = torch.profiler.ProfilerActivity
    profile, times = torch.profiler.profile(activities=[kinds.CPU if REHEARSAL else kinds.CUDA]), {}

    def listen(event: object) -> None:
        if isinstance(event, Step):
            times[event.number] = time.perf_counter()
            {2 * STEPS: profile.start, 3 * STEPS: profile.stop}.get(event.number, bool)()

    budget = {"epochs": 1, "steps_per_epoch": 3 * STEPS}
    run = tomoloop.train(
        data, title="m", output=fresh("gpu_run"), gpu=gpu, xla=xla, on_event=listen, **budget
    )
    kernels = (e for e in profile.events() if REHEARSAL or e.device_type.name == "CUDA")
    spans = sorted((event.time_range.start, event.time_range.end) for event in kernels)
    busy, reached = 0.0, spans[0][0]
    for start, end in spans:
        busy, reached = busy + max(0, end - max(start, reached)), max(reached, end)
    step = (times[2 * STEPS] - times[STEPS]) / STEPS
    measured = f"{step * 1000:.0f} ms a step; busy for {busy / (reached - spans[0][0]):.0%}"
    report(f"training, --gpu {gpu}{' --xla' * xla}", measured, "≥ 90%")
    return run.weights


def batch(work: Path, model: Path, gpu: str) -> None:
    flags = "--model", model, "--output", work / "segmented", "--overwrite", "--gpu", gpu
    first, every = (
        measure(*TOMOLOOP, "segment", "--data", data, *flags).seconds
        for data in (work / "tomograms" / "TS_0.mrc", work / "tomograms")
    )
    measured = f"{every / TOMOGRAMS:.2f} s each over {TOMOGRAMS}; {first:.1f} s for one alone"
    report(f"segment, whole command, --gpu {gpu}", measured, "≤ 2 s")


@torch.no_grad()
def easymodes_network() -> None:
    arch, device = "unet-membrain-groupnorm", choose_device(ONE)
    card = ModelCard(
        title="m", features=["f"], arch=arch, network=EASYMODE_NETWORKS[arch], crop=TILE
    )
    model, x = Model.new(card, seed=0), torch.randn(1, 1, *TILE, device=device.handle)

    def ours(compiled: bool) -> float:
        network = model.predictor(device, compiled=compiled).network
        with device.autocast(device.prediction_dtype):
            return best_time(lambda: network(device.lay_out(x), Region.of(TILE)).sum().item())

    times = {"": ours(False)} | ({} if REHEARSAL else {", compiled": ours(True)})
    for layer in model.network.modules():
        if isinstance(layer, torch.nn.GroupNorm):
            layer.__class__ = torch.nn.GroupNorm
    plain = model.network.to(device.handle).eval()
    eager = best_time(lambda: plain(x).sum().item())
    for how, seconds in times.items():
        measured = f"{eager / seconds:.1f}x ({seconds:.3f} s against {eager:.3f} s a tile)"
        report(f"easymode's network{how}, over eager float32", measured, "≥ 2x")


def main() -> None:
    work, simulation = fresh("gpu"), tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    volume = tomoloop.Volume(simulation.tomogram, 10)
    tomoloop.extract(volume, simulation.labels, work / "set", classes="1=membrane")
    for number in range(TOMOGRAMS):
        write_repeated(work / "tomograms" / f"TS_{number}.mrc", simulation.tomogram, SHAPE)
    for gpu in dict.fromkeys((ONE, ALL)):
        batch(work, training(work / "set", gpu, xla=False), gpu)
    easymodes_network()
    if not REHEARSAL:
        training(work / "set", ONE, xla=True)


if __name__ == "__main__":
    if not (REHEARSAL or torch.cuda.is_available()):
        sys.exit("There is no CUDA device. --rehearse checks the script without one.")
    describe_machine()
    main()
