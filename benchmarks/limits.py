"""What this machine can do at best: its matrix products, and its disk."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from tomoloop.engine.devices import choose_device
from tomoloop.geometry import Region
from tomoloop.io.models import read_model
from tomoloop.tasks.model import Model

EDGE = 2048


def best_time(action: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def product_rate(dtype: torch.dtype = torch.float32) -> float:
    """FLOP/s of the fastest library at hand, since torch's default one is slow on some CPUs."""
    a = torch.randn(EDGE, EDGE, dtype=dtype)
    ways = [lambda: a @ a]
    if dtype == torch.float32:
        ways.append(lambda: a.numpy() @ a.numpy())
    if torch.backends.mkldnn.is_available():
        packed = a.to_mkldnn()
        ways.append(lambda: torch.nn.functional.linear(packed, packed))
    return 2 * EDGE**3 / min(map(best_time, ways))


def disk_rate(folder: Path) -> float:
    """Bytes/s of a large write that is flushed to the disk."""
    data, path = np.random.default_rng(0).bytes(2**28), folder / "disk"

    def write() -> None:
        with path.open("wb") as file:
            file.write(data)
            os.fsync(file.fileno())
        path.unlink()

    return len(data) / best_time(write, 3)


@torch.no_grad()
def network_cost(weights: Path, shape: tuple[int, int, int]) -> tuple[float, float]:
    """FLOPs for each voxel, and the FLOP/s of predicting one tile of this shape."""
    card, arrays = read_model(weights)
    device = choose_device("cpu")
    model = Model.of(card, arrays, card.task)
    network = model.predictor(device).network
    x, whole = device.lay_out(torch.randn(1, card.channels, *shape)), Region.of(shape)
    with FlopCounterMode(display=False) as counter:
        model.network(x)  # The counter does not know the kernels that prediction calls.
    flops = counter.get_total_flops()
    return flops / whole.size, flops / best_time(lambda: network(x, whole))
