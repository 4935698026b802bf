"""Training on a project while it is being annotated, with previews from the current weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

import numpy as np

from tomoloop.engine.loop import Trainer
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Finished, Job, Notice, run
from tomoloop.geometry import Region
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import MAIN
from tomoloop.settings import TrainSettings
from tomoloop.tasks.live import watch
from tomoloop.tasks.segment.annotations import Annotations
from tomoloop.tasks.segment.segmenter import encode
from tomoloop.tasks.segment.task import SegmentationTask
from tomoloop.tasks.segment.train import gather, new_task
from tomoloop.tasks.steering import Steering
from tomoloop.tasks.training import prepare

ANNOTATION_SECONDS = 1.5


def train_live(project: Project, settings: TrainSettings, steering: Steering) -> Job[Finished]:
    settings, device, parent = yield from prepare(settings, "segment")
    revision = project.revision
    examples, annotations = yield from gather(settings, parent, project)
    assert annotations
    task = yield from new_task(settings, device, parent, examples)
    trainer = task.trainer(keep_latest=True)

    def previewer(name: str) -> Callable[[Region], dict[str, Any]]:
        tomogram = annotations.flavours(project.document.tomogram(name))[MAIN]
        predictor = task.model.quick_predictor(device)

        def predict(part: Region) -> dict[str, Any]:
            values = encode(predictor.at_once(tomogram, part), np.dtype(np.int8))
            return dict(zip(task.features, values, strict=True))

        return predict

    feed = _Feed(annotations, task, trainer, revision)
    return (yield from watch(trainer, steering, previewer, feed.update))


@dataclass
class _Feed:
    """Hands new annotations to the running task."""

    annotations: Annotations
    task: SegmentationTask
    trainer: Trainer[Any]
    revision: object
    next_look: float = 0.0
    said: set[str] = field(default_factory=set)

    def update(self) -> Job[None]:
        project, started = self.annotations.project, time.monotonic()
        if started < self.next_look or project.revision == self.revision:
            return
        self.revision = project.revision
        try:
            # Silently: a stop during this must wait for the loop, which saves the run.
            use = methodcaller("use", run(self.annotations.examples()))
            notices = use(self.task)
            self.trainer.team.tell(use)
            notices.append(Notice("Your new annotations have joined the run."))
        except USER_ERRORS as error:
            notices = [Notice(f"Going on with the earlier annotations. {error}", warning=True)]
        if late := [f for f in project.document.feature_names if f not in self.task.features]:
            notices.append(Notice(f"{', '.join(late)} will join at the next start.", warning=True))
        yield from (notice for notice in notices if notice.text not in self.said)
        self.said = {notice.text for notice in notices}
        self.next_look = started + max(ANNOTATION_SECONDS, 4 * (time.monotonic() - started))
