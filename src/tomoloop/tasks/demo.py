"""The viewer's demo without a viewer: train, segment an unseen tomogram, score it and draw it."""

import threading
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from tomoloop.events import Finished, Job, Notice
from tomoloop.io.atomic import staged
from tomoloop.io.labels import FEATURE
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.project.imports import reference_mask
from tomoloop.io.segmentations import level
from tomoloop.io.volumes import read_volume
from tomoloop.settings import PredictSettings, TrainSettings
from tomoloop.tasks.sample import NAMES
from tomoloop.tasks.segment.predict import segment_project
from tomoloop.tasks.segment.review import summarise
from tomoloop.tasks.segment.train import train


def run_demo(folder: Path, minutes: float, stop: threading.Event) -> Job[Finished]:
    project = Project(folder)
    run, unseen = project.new_run_name(), project.document.tomogram(NAMES[1])
    settings = {
        "project": folder,
        "title": run,
        "output": project.run_folder(run),
        "minutes": minutes,
    }
    finished = yield from train(TrainSettings.parse(settings), stop)
    if not finished.completed:
        return finished
    yield from segment_project(project, [unseen.name], run, PredictSettings(model=finished.weights))
    summaries = yield from summarise(project, unseen, project.results(run, unseen))
    dice = ", ".join(f"{f} {one.score.dice:.2f}" for f, one in summaries.items() if one.score)
    yield Notice(f"Dice on a simulated tomogram that it never saw: {dice}.")
    _draw(project, run, unseen, f"Result (Dice: {dice})", folder / "demo.png")
    yield Notice(f"The picture is {folder / 'demo.png'}")
    return finished


def _draw(project: Project, run: str, entry: TomogramEntry, title: str, path: Path) -> None:
    middle, results = entry.shape[0] // 2, project.results(run, entry)
    true = {f: reference_mask(project, entry, f)[middle] == FEATURE for f in entry.references}
    found = {f: read_volume(file).data[middle] >= level(0.5) for f, file in results.items()}
    figure = Figure((13, 4.7), layout="constrained")
    panels = {"Simulated tomogram, never trained on": {}, "Exact labels": true, title: found}
    for axes, (name, masks) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(project.volume(entry).data[middle], cmap="gray")
        for feature, mask in masks.items():
            colour = (*to_rgb(project.document.feature(feature).colour), 0.7)
            axes.imshow(mask[..., None] * np.array(colour))
        axes.set_title(name, fontsize="medium")
        axes.set_axis_off()
    with staged(path) as partial:
        figure.savefig(partial, format="png", dpi=100)
