"""A project of two simulated tomograms: one to learn from, and one to score on."""

from pathlib import Path

from tomoloop.events import Job, Progress
from tomoloop.geometry import Shape
from tomoloop.io.atomic import staged
from tomoloop.io.project import edits, imports
from tomoloop.io.project.folder import Project
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import read_volume, write_volume
from tomoloop.settings import LabelSettings
from tomoloop.simulate import CLASSES, simulate_tomogram

NAMES = ("simulated_1", "simulated_2")
SHAPE = (96, 256, 256)


def create_sample_project(folder: Path, labelled: bool, shape: Shape = SHAPE) -> Job[Path]:
    """Both get their exact labels as a reference. If `labelled`, the first is annotated too.
    If not, the only feature to start with is membrane."""
    features = list(CLASSES.values()) if labelled else ["membrane"]
    with staged(folder) as partial:
        project = Project.edit(partial)
        try:
            project.update(edits.with_features(project.document, features))
            for seed, name in enumerate(NAMES):
                yield Progress("Simulating tomograms", seed / len(NAMES))
                yield from _add(project, name, seed, shape, annotate=labelled and seed == 0)
        finally:
            project.close()
    return folder


def _add(project: Project, name: str, seed: int, shape: Shape, annotate: bool) -> Job[None]:
    simulation = simulate_tomogram(shape, seed=seed)
    tomogram, labels = (project.folder / kind / f"{name}.mrc" for kind in ("tomograms", "labels"))
    size = (simulation.voxel_size,) * 3
    write_volume(tomogram, Volume(simulation.tomogram, size))
    write_volume(labels, Volume(simulation.labels, size))
    project.update(edits.with_tomogram(project, project.document, read_volume(tomogram)))
    settings = LabelSettings(labels=[labels], classes=CLASSES)
    found = yield from imports.find_labels(project, settings, project.document.tomogram(name))
    project.update(imports.with_references(project, found))
    if annotate:
        yield from imports.paint_labels(project, found)
        project.update(imports.with_whole_volume_boxes(project.document, found))
