"""What the benchmarks share: a work folder, inputs, and timing of whole processes."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import tomoloop
from tomoloop.geometry import Region, Shape
from tomoloop.io.project import edits
from tomoloop.io.project.document import Box
from tomoloop.io.project.folder import Project
from tomoloop.simulate import Simulation

HERE = Path(__file__).parent
WORK = Path(os.environ.get("TOMOLOOP_BENCHMARK_WORK", HERE / "work"))
DATA = Path(os.environ.get("TOMOLOOP_TEST_DATA", HERE.parent.parent / "shared" / "data"))
TOMOLOOP = [sys.executable, "-m", "tomoloop"]
USUAL = (310, 620, 620)

# No setting was tuned on these seeds.
TRAINING_SEED, HELD_OUT_SEED = 100, 200


def fresh(name: str) -> Path:
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def report(what: str, measured: str, target: str = "") -> None:
    print(f"| {what} | {measured} | {target} |", flush=True)


def describe_machine() -> None:
    import torch

    from tomoloop.engine.devices import choose_device

    device = choose_device()
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{device.describe(device.training_dtype)}; {capability}; torch {torch.__version__}")


def environment(name: str, *installs: list[str]) -> Path:
    """The Python of a peer's own environment. <NAME>_ENVIRONMENT can name one that exists."""
    folder = Path(os.environ.get(f"{name.upper()}_ENVIRONMENT", WORK / name))
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
        for packages in installs:
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    return python


@dataclass(frozen=True)
class Cost:
    seconds: float
    resident: float
    """The peak in GB, with the pages of mapped files."""
    private: float
    """The peak in GB without them, since the system can drop those at any time."""
    last_line: str


def measure(*command: object, environment: Mapping[str, str] | None = None) -> Cost:
    """Of a whole process, with its children. Their memory is looked at 50 times a second."""
    resident = private = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        variables, started = {**os.environ, **(environment or {})}, time.perf_counter()
        process = psutil.Popen(list(map(str, command)), env=variables, stdout=output, stderr=errors)
        for look in itertools.count():
            if process.poll() is not None:
                break
            with suppress(psutil.Error):
                if look % 20 == 0:
                    family = [process, *process.children(recursive=True)]
                memories = [member.memory_info() for member in family]
                resident = max(resident, sum(one.rss for one in memories))
                private = max(private, sum(one.rss - getattr(one, "shared", 0) for one in memories))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise SystemExit(errors.read())
        return Cost(seconds, resident / 1e9, private / 1e9, "".join(output.readlines()[-1:]))


def write_repeated(path: Path, values: np.ndarray, shape: Shape) -> Path:
    """A volume of any size, by repeating a small one."""
    from tomoloop.io.arrays import Computed

    def read(region: Region) -> np.ndarray:
        part = values
        for axis, (first, last) in enumerate(zip(region.start, region.stop, strict=True)):
            part = part.take(range(first, last), axis, mode="wrap")
        return part

    tomoloop.write_volume(path, tomoloop.Volume(Computed(shape, values.dtype, read), 10))
    return path


def new_project(
    folder: Path, simulations: Mapping[str, Simulation], features: list[str]
) -> Project:
    project = Project.edit(folder)
    document = edits.with_features(project.document, features)
    for name, simulation in simulations.items():
        path = folder / f"{name}.mrc"
        tomoloop.write_volume(path, tomoloop.Volume(simulation.tomogram, simulation.voxel_size))
        document = edits.with_tomogram(project, document, tomoloop.read_volume(path))
    project.update(document)
    return project


def annotate(project: Project, name: str, simulation: Simulation, region: Region) -> None:
    """The simulated annotator: paint every feature in a slice box from the exact labels."""
    entry, document = project.document.tomogram(name), project.document
    values = np.zeros(256, np.uint8)
    for value, feature in simulation.classes.items():
        if feature in document.feature_names:
            values[value] = document.feature(feature).value
    project.paint(entry)[region.index] = values[simulation.labels[region.index]]
    project.save_paint()
    box = Box(kind="slice", features=document.feature_names, start=region.start, size=region.shape)
    project.update(document.with_tomogram(name, boxes=(*entry.boxes, box)))


def five_slices(project: Project, name: str, simulation: Simulation) -> None:
    """Whole slices, evenly spaced through the lamella."""
    depth, height, width = simulation.labels.shape
    for z in np.linspace(0.2, 0.8, 5) * depth:
        annotate(project, name, simulation, Region.of((1, height, width), (z, 0, 0)))


def dice(found: np.ndarray, true: np.ndarray) -> float:
    return 2 * np.count_nonzero(found & true) / (np.count_nonzero(found) + np.count_nonzero(true))
