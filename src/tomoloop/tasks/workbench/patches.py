"""The patches that a network trains and is validated on, to look at or to keep."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.io.atomic import staged
from tomoloop.io.training_sets import MAIN, Example, new_set
from tomoloop.tasks.workbench.pictures import Patch, collage


def training_patches(trainer: Trainer[Any], count: int) -> Job[list[Patch]]:
    """The very ones that the run starts with."""
    task: Any = trainer.task
    patches: list[Patch] = []
    steps = itertools.count()
    while len(patches) < count:
        patches += task.patches(trainer.batch_at(next(steps)))
        yield Progress("Drawing crops", min(1, len(patches) / count))
    return patches[:count]


def validation_patches(trainer: Trainer[Any]) -> Job[list[Patch]]:
    task: Any = trainer.task
    patches: list[Patch] = []
    for batch in task.validation_batches():
        patches += task.patches(batch)
        yield Progress("Reading the validation patches", 0)
    if not patches:
        raise TomoloopError("Nothing is held out. Add data, or raise --validation.")
    return patches


def export(patches: Sequence[Patch], folder: Path, voxel_size: Any) -> Job[Path]:
    """As a training set with a collage, in a new folder that appears only once it is whole."""
    names = (
        folder.with_name(f"{folder.name}_{n}") if n > 1 else folder for n in itertools.count(1)
    )
    folder = next(name for name in names if not name.exists())
    with staged(folder) as partial:
        with new_set(partial, list(patches[0].labels), voxel_size) as add:
            for number, patch in enumerate(patches):
                others = {k: v for k, v in patch.target.items() if k not in patch.labels}
                name = f"{number:04d}_{Path(patch.source).name}"
                add(Example(name, {MAIN: patch.image, **others}, patch.labels))
                yield Progress("Writing patches", (number + 1) / len(patches))
        (partial / "collage.png").write_bytes(collage(patches))
    yield Notice(f"Wrote {len(patches)} patches and collage.png to {folder}")
    return folder
