"""Time and memory of every feature, through every interface, on three sizes of input.

python benchmarks/speed.py [--sizes usual] [--features segment pick] [--through command viewer]

Each measurement is a process of its own. The viewer needs a display, as from xvfb-run.
"""

import argparse
import json
import math
import os
import shutil
import sys
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import limits
import numpy as np
from common import (
    DATA,
    HERE,
    TOMOLOOP,
    TRAINING_SEED,
    USUAL,
    WORK,
    describe_machine,
    fresh,
    measure,
    report,
    write_repeated,
)
from PIL import Image

import tomoloop
from tomoloop.engine.devices import choose_device
from tomoloop.events import run
from tomoloop.geometry import Region, format_shape
from tomoloop.io.project import edits, imports
from tomoloop.io.project.document import Box
from tomoloop.io.project.folder import Project
from tomoloop.settings import LabelSettings
from tomoloop.settings.base import flag

CLASSES = "1=membrane,2=particle,3=filament"
# A tomogram, the edge of an image of nuclei, and a number of neurons.
SIZES = {
    "small": ((75, 203, 187), 300, 4),
    "usual": (USUAL, 1024, 39),
    "large": ((701, 1409, 1207), 3238, 390),
}
INTERFACES = ("command", "api", "viewer", "easymode")
MODELS = WORK / "speed_models"
FINER = 7.7  # Å, to resample from


@dataclass(frozen=True)
class Feature:
    call: str | None
    """The function, whose name and keywords are the command's too."""
    options: dict[str, Any]
    viewer: dict[str, Any] = field(default_factory=dict)
    flops: float = 0
    bytes: float = 0


def train_models(simulation: Any) -> None:
    """Briefly, but well enough that there is something to pick, score and outline."""
    work, consep = fresh(MODELS.name), DATA / "nuclei" / "consep"

    def named(title: str) -> dict[str, Any]:
        return {"title": title, "output": work / title}

    volume = tomoloop.Volume(simulation.tomogram, 10)
    tomoloop.extract(volume, simulation.labels, work / "set", classes=CLASSES)
    tomoloop.train(work / "set", epochs=5, **named("segment"))
    tomoloop.train_denoiser(simulation.even, simulation.odd, minutes=0.05, **named("denoise"))
    images = sorted((consep / "images").glob("*.jpg"))[:32]
    tomoloop.nuclei.train(images, consep / "inst", consep / "type", epochs=2, **named("nuclei"))
    with tarfile.open(DATA / "neurons" / "swc.tar.bz2") as archive:
        archive.extractall(work, filter="data")
    table = DATA / "neurons" / "interneurons.csv"
    tomoloop.neurons.train(table, root=work, epochs=1, **named("neurons"))


def prepare(size: str, simulation: Any) -> Path:
    """The inputs, and a project that holds them with five painted slice boxes."""
    work, (shape, edge, count) = fresh(f"speed_{size}"), SIZES[size]
    data = write_repeated(work / "TS.mrc", simulation.tomogram, shape)
    labels = write_repeated(work / "labels.mrc", simulation.labels, shape)
    tile = np.asarray(Image.open(min((DATA / "nuclei" / "consep" / "images").glob("*.jpg"))))
    Image.fromarray(np.tile(tile, (13, 13, 1))[:edge, :edge]).save(work / "slide.png")
    (work / "cells.txt").write_text("\n".join(map(str, sorted(MODELS.rglob("*.swc"))[:count])))
    project = Project.edit(work / "project")
    document = edits.with_features(project.document, simulation.classes.values())
    project.update(edits.with_tomogram(project, document, tomoloop.read_volume(data)))
    entry, settings = project.document.tomogram("TS"), LabelSettings(labels=labels, classes=CLASSES)
    found = run(imports.find_labels(project, settings, entry), lambda _: None)
    regions = [Region.of((1, 160, 160), (z, 0, 0)) for z in range(20, 70, 10)]
    for region in regions:
        project.paint(entry)[region.index] = simulation.labels[region.index]
    shared = {"kind": "slice", "features": document.feature_names}
    boxes = tuple(Box(start=region.start, size=region.shape, **shared) for region in regions)
    project.update(imports.with_references(project, found).with_tomogram("TS", boxes=boxes))
    project.close()
    return work


def features(work: Path, size: str, flops: dict[str, float]) -> dict[str, Feature]:
    """In an order in which each finds the results that it needs."""
    shape, edge, _ = SIZES[size]
    voxels, data = math.prod(shape), {"data": work / "TS.mrc"}
    labels = {"labels": work / "labels.mrc", "classes": CLASSES}

    def by(model: str) -> dict[str, Any]:
        return {"model": MODELS / model, "output": work / model, "overwrite": True}

    def applied(model: str, tta: int = 1, apix: float | None = None) -> Feature:
        options = data | by(model) | {"tta": tta} | ({"override_header_apix": apix} if apix else {})
        work_done = flops[model] * voxels * tta * ((apix or 10) / 10) ** 3
        moved = (4 + (3 if model == "segment" else 4)) * voxels
        return Feature(model, options, {"options": {"tta": tta}, "apix": apix}, work_done, moved)

    def picked(feature: str, **how: bool) -> Feature:
        files = {"data": work / "segment", "output": work / "picks", "overwrite": True}
        return Feature(
            "pick", {"feature": feature, **files, **how}, {"feature": feature, **how}, 0, voxels
        )

    cut = {"output": work / "set", "overwrite": True}
    slide, cells = work / "slide.png", work / "cells.txt"
    training = {"data": work / "set", "title": "run", "output": work / "scratch", "epochs": 1}
    return {
        "open": Feature("read_volume", {"path": work / "TS.mrc"}, bytes=4 * math.prod(shape[1:])),
        "extract": Feature(
            "extract", data | labels | cut, bytes=5 * voxels + 7 * min(voxels, 2**27)
        ),
        "train, 100 steps": Feature("train", training, flops=3 * flops["train"] * 100 * 2**19),
        "segment, tta 2": applied("segment", tta=2),
        "segment, resampled": applied("segment", apix=FINER),
        "segment": applied("segment"),
        "evaluate": Feature(
            "evaluate", {"prediction": work / "segment", **labels}, bytes=4 * voxels
        ),
        "pick": picked("particle"),
        "pick, filaments": picked("filament", filament=True),
        "denoise, tta 2": applied("denoise", tta=2),
        "denoise": applied("denoise"),
        "suggest": Feature(None, {}),
        "autosave": Feature(None, {}),
        "nuclei": Feature(
            "nuclei.predict",
            {"data": slide, **by("nuclei")},
            {"data": slide, "model": MODELS / "nuclei"},
            flops["nuclei"] * edge**2,
        ),
        "neurons": Feature(
            "neurons.predict",
            {"data": cells, **by("neurons")},
            {"data": min(MODELS.rglob("*.swc")), "model": MODELS / "neurons"},
        ),
    }


def command_for(interface: str, name: str, feature: Feature, work: Path) -> list[Any] | None:
    verb, drivers = name.split(",")[0], HERE / "drivers"
    if interface == "viewer":
        project = work / "project"
        for model, kind in (("segment", "runs"), ("denoise", "denoisers")):
            shutil.rmtree(project / kind, ignore_errors=True)
            shutil.copytree(MODELS / model, project / kind / model)
        shutil.rmtree(project / "results", ignore_errors=True)
        if verb in ("evaluate", "pick"):
            shutil.copytree(
                work / "segment", project / "results" / "segment", copy_function=os.link
            )
        if verb == "denoise":
            shutil.rmtree(project / "denoised", ignore_errors=True)
        given = {"project": project, "output": work / "scratch", **feature.viewer}
        return [sys.executable, drivers / "in_viewer.py", verb, json.dumps(given, default=str)]
    if feature.call is None:
        return None
    if interface == "api":
        return [
            sys.executable,
            drivers / "api.py",
            feature.call,
            json.dumps(feature.options, default=str),
        ]
    options = dict(feature.options)
    if interface == "easymode":
        # It needs most of an hour for a usual tomogram, which peer.py extrapolates instead.
        if verb != "segment" or work.name != "speed_small":
            return None
        import peer

        network = peer.new_model(work, "theirs", "unet-membrain-groupnorm", "global_mad")
        options |= {"model": network, "output": work / "scratch"}
    elif verb == "open":
        return None
    words = [options.pop("feature")] if "feature" in options else []
    for key, value in options.items():
        words += [flag(key)] if value is True else [flag(key), value]
    return [
        *([peer.EASYMODE] if interface == "easymode" else TOMOLOOP),
        *feature.call.split("."),
        *words,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--features", nargs="+", help="By default all.")
    parser.add_argument("--again", action="store_true", help="Reuse the last run's inputs.")
    chosen = parser.parse_args()
    simulation = tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    if not chosen.again:
        train_models(simulation)
    rate, disk, flops = limits.product_rate(), limits.disk_rate(MODELS), {}
    report("matrix products; disk", f"{rate / 1e9:.0f} GFLOP/s in float32; {disk / 1e6:.0f} MB/s")
    tiles = {"segment": (160, 320, 320), "denoise": (160, 320, 320), "nuclei": (1, 1024, 1024)}
    latest = rate
    for model, tile in tiles.items():
        flops[model], reached = limits.network_cost(MODELS / model, tile)
        # A shared machine's rate drifts, so the better one of before and after counts.
        beside = max(latest, latest := limits.product_rate())
        share = f"{reached / 1e9:.0f} GFLOP/s, {reached / beside:.0%} of {beside / 1e9:.0f}"
        report(f"the network of {model}", share, "≥ 60%" * (model == "segment"))
    flops["train"] = (
        flops["segment"] * rate / limits.product_rate(choose_device("cpu").training_dtype)
    )
    report(
        "`tomoloop --help`",
        f"{limits.best_time(lambda: measure(*TOMOLOOP, '--help')):.2f} s",
        "< 0.5 s",
    )
    for size in chosen.sizes:
        work = WORK / f"speed_{size}"
        work = work if chosen.again and work.exists() else prepare(size, simulation)
        for name, feature in features(work, size, flops).items():
            cells = []
            for interface in chosen.through if name in (chosen.features or [name]) else ():
                shutil.rmtree(work / "scratch", ignore_errors=True)
                if command := command_for(interface, name, feature, work):
                    cost = measure(*command, environment={"HOME": str(work), "HF_HUB_OFFLINE": "1"})
                    own = (
                        f" ({float(cost.last_line):.2f} s itself)"
                        if "drivers" in str(command[1])
                        else ""
                    )
                    cells.append(f"{interface} {cost.seconds:.1f} s{own}, {cost.private:.2f} GB")
            if limit := cells and max(feature.flops / rate, feature.bytes / disk):
                cells.append(f"limit {limit:.2f} s")
            if cells:
                report(f"{name}, {size} ({format_shape(SIZES[size][0])})", "; ".join(cells))


if __name__ == "__main__":
    describe_machine()
    main()
