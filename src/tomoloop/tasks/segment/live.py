"""Training on a project while it is being annotated, with previews from the current weights."""

import time
from dataclasses import dataclass, field

import numpy as np

from tomoloop.engine.loop import Trainer
from tomoloop.engine.tiling import tiles
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Finished, Job, Notice, Preview, Step, run
from tomoloop.geometry import Region
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import MAIN
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment.annotations import Annotations
from tomoloop.tasks.segment.segmenter import encode
from tomoloop.tasks.segment.task import SegmentationTask
from tomoloop.tasks.segment.train import diagnose, gather, new_task, prepare
from tomoloop.tasks.steering import Steering, View

PREVIEW_SECONDS = 2.0  # from one refresh of an unchanged view to the next
PREVIEW_BUDGET = 0.4  # seconds; a larger view is refreshed a part at a time
PREVIEW_TILE = 320
FIRST_PREVIEW_STEP = 20
ANNOTATION_SECONDS = 1.5


def train_live(project: Project, settings: TrainSettings, steering: Steering) -> Job[Finished]:
    settings, device, parent = yield from prepare(settings)
    revision = project.revision
    examples, annotations = yield from gather(settings, parent, project)
    assert annotations
    task = yield from new_task(settings, device, parent, examples)
    trainer = Trainer(task, settings, device, keep_latest=True)
    feed, previews = _Feed(annotations, task, revision), _Previews(annotations, task)
    finished = None
    for event in trainer.run(steering.stop):
        yield event
        if isinstance(event, Finished):
            finished = event
        if not isinstance(event, Step):
            continue
        yield from feed.update()
        if parent or event.number >= FIRST_PREVIEW_STEP:
            yield from previews.refresh(steering.view, weights=event.number)
        while steering.paused and not steering.stop.is_set():
            since = time.monotonic()
            yield from previews.refresh(steering.view, weights=event.number)
            steering.stop.wait(0.05)
            trainer.discount(time.monotonic() - since)
    assert finished
    if finished.completed:
        yield from previews.refresh(steering.view, weights=-1, now=True)
    yield from diagnose(finished)
    return finished


@dataclass
class _Feed:
    """Hands new annotations to the running task."""

    annotations: Annotations
    task: SegmentationTask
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
            notices = self.task.use(run(self.annotations.examples(), lambda event: None))
            notices.append(Notice("Your new annotations have joined the run."))
        except USER_ERRORS as error:
            notices = [Notice(f"Going on with the earlier annotations. {error}", warning=True)]
        if late := [f for f in project.document.feature_names if f not in self.task.features]:
            notices.append(Notice(f"{', '.join(late)} will join at the next start.", warning=True))
        yield from (notice for notice in notices if notice.text not in self.said)
        self.said = {notice.text for notice in notices}
        self.next_look = started + max(ANNOTATION_SECONDS, 4 * (time.monotonic() - started))


@dataclass
class _Previews:
    annotations: Annotations
    task: SegmentationTask
    view: View | None = None
    weights_of: dict[Region, int | None] = field(default_factory=dict)
    """For each tile of the view, the step that it was last predicted at; the stalest first."""
    last_start: float = 0.0
    last_end: float = 0.0

    def refresh(self, view: View | None, weights: int, now: bool = False) -> Job[None]:
        if view is None:
            return
        if view != self.view:
            parts = tiles(view.region, (PREVIEW_TILE,) * 3)
            middle = np.add(view.region.start, view.region.stop)
            parts.sort(key=lambda part: np.abs(np.add(part.start, part.stop) - middle).sum())
            self.view, self.weights_of = view, dict.fromkeys(parts)
        stale = [part for part, step in self.weights_of.items() if step != weights]
        due = self.last_start + PREVIEW_SECONDS
        if None in self.weights_of.values():
            # Fill a new view at once, but leave half of the time to training.
            due = min(due, 2 * self.last_end - self.last_start)
        if not stale or (time.monotonic() < due and not now):
            return
        self.last_start = time.monotonic()
        try:
            yield from self._predict(view, stale, weights, now)
        except USER_ERRORS as error:
            self.weights_of = {}
            yield Notice(f"No preview. {error}", warning=True)
        self.last_end = time.monotonic()

    def _predict(self, view: View, parts: list[Region], weights: int, all_of_it: bool) -> Job[None]:
        entry = self.annotations.project.document.tomogram(view.tomogram)
        tomogram = self.annotations.flavours(entry)[MAIN]
        predictor = self.task.model.quick_predictor(self.task.device)
        for part in parts:
            job = predictor.region(tomogram, part, view.tomogram)
            values = encode(run(job, lambda event: None), np.dtype(np.int8))
            yield Preview(
                view.tomogram, part.start, dict(zip(self.task.features, values, strict=True))
            )
            del self.weights_of[part]
            self.weights_of[part] = weights
            if time.monotonic() - self.last_start > PREVIEW_BUDGET and not all_of_it:
                return
