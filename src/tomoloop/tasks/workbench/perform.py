"""Training or, if the settings ask for one of the workbench's tools, that instead."""

import threading
from contextlib import closing
from typing import Any

from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.ranks import world_size
from tomoloop.settings.training import ToolSettings
from tomoloop.tasks.workbench import patches
from tomoloop.tasks.workbench.batch_size import find_batch_size


def perform(
    building: Job[Trainer[Any]], tools: ToolSettings, stop: threading.Event | None
) -> Job[Any]:
    """Returns `Finished`, or the result of the last tool."""
    trainer = yield from building
    if tools.trains:
        return (yield from trainer.run(stop))
    if world_size() > 1:
        raise TomoloopError("Only training is shared among processes. Run this without torchrun.")
    with closing(_use(trainer, tools)) as job:
        try:
            while not (stop and stop.is_set()):
                yield next(job)
        except StopIteration as end:
            return end.value
    raise TomoloopError("Cancelled.")


def _use(trainer: Trainer[Any], tools: ToolSettings) -> Job[Any]:
    task: Any = trainer.task
    folder, voxel_size = trainer.folder.path, getattr(task.model.card, "voxel_size", None)
    result: Any = None
    if tools.preview:
        found = yield from patches.training_patches(trainer, tools.preview)
        result = yield from patches.export(found, folder / "preview", voxel_size)
    if tools.export_validation:
        found = yield from patches.validation_patches(trainer)
        result = yield from patches.export(found, folder / "validation", voxel_size)
    if tools.check:
        result = task.check()
        yield Notice(str(result))
    if tools.find_batch_size:
        result = yield from find_batch_size(trainer, task.check().bytes_per_crop)
        yield Notice(str(result))
    return result
