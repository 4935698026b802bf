"""Training that somebody watches: it can pause, and it previews what they are looking at."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tomoloop.engine.loop import Trainer
from tomoloop.engine.tiling import tiles
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Epoch, Event, Finished, Glimpse, Job, Notice, Preview, Step
from tomoloop.geometry import Region
from tomoloop.tasks.steering import Steering, View

PREVIEW_SECONDS = 2.8  # from one refresh of an unchanged view to the next
MOST_FOR_PREVIEWS = 0.15  # of the time, with a network that is too slow for that
PREVIEW_BUDGET = 0.2  # seconds; a larger view is refreshed a part at a time
PREVIEW_TILE = 320
FIRST_PREVIEW_STEP = 20
GLIMPSE_SHARE = 0.01  # of the time, at most

# From a tomogram's name to a function that predicts any region of it with the present weights.
Previewer = Callable[[str], Callable[[Region], Mapping[str, Any]]]


def watch(
    trainer: Trainer[Any],
    steering: Steering,
    previewer: Previewer | None = None,
    after_step: Callable[[], Iterable[Event]] = tuple,
) -> Job[Finished]:
    task: Any = trainer.task
    previews, finished, next_glimpse = _Previews(previewer), None, 0.0
    untrained = not (trainer.settings.resume or trainer.settings.weights)
    for event in trainer.run(steering.stop):
        yield event
        if isinstance(event, Finished):
            finished = event
        if (
            isinstance(event, Epoch)
            and hasattr(task, "patches")
            and (time.monotonic() > next_glimpse or trainer.state.completed)
        ):
            started = time.monotonic()
            patches = task.patches(trainer.batch_at(trainer.state.step), predicted=1)
            yield Glimpse(patches[0].source, patches[0].panels())
            next_glimpse = started + (time.monotonic() - started) / GLIMPSE_SHARE
        if not isinstance(event, Step):
            continue
        yield from after_step()
        if not untrained or event.number >= FIRST_PREVIEW_STEP:
            yield from previews.refresh(steering.view, weights=event.number)
        while steering.paused and not steering.stop.is_set():
            since = time.monotonic()
            yield from previews.refresh(steering.view, weights=event.number)
            steering.stop.wait(0.05)
            trainer.discount(time.monotonic() - since)
    assert finished
    if finished.completed:
        yield from previews.refresh(steering.view, weights=-1, now=True)
    return finished


@dataclass
class _Previews:
    previewer: Previewer | None
    view: View | None = None
    weights_of: dict[Region, int | None] = field(default_factory=dict)
    """For each tile of the view, the step that it was last predicted at; the stalest first."""
    last_start: float = 0.0
    last_end: float = 0.0

    def refresh(self, view: View | None, weights: int, now: bool = False) -> Job[None]:
        if view is None or self.previewer is None:
            return
        if view != self.view:
            parts = tiles(view.region, (PREVIEW_TILE,) * 3)
            middle = np.add(view.region.start, view.region.stop)
            parts.sort(key=lambda part: np.abs(np.add(part.start, part.stop) - middle).sum())
            self.view, self.weights_of = view, dict.fromkeys(parts)
        stale = [part for part, step in self.weights_of.items() if step != weights]
        cost = self.last_end - self.last_start
        due = self.last_start + max(PREVIEW_SECONDS, cost / MOST_FOR_PREVIEWS)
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
        assert self.previewer
        predict = self.previewer(view.tomogram)
        for part in parts:
            yield Preview(view.tomogram, part.start, predict(part))
            del self.weights_of[part]
            self.weights_of[part] = weights
            if time.monotonic() - self.last_start > PREVIEW_BUDGET and not all_of_it:
                return
