"""Training that somebody watches: it can pause, and it previews what they are looking at."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tomoloop.engine.loop import Trainer
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Epoch, Event, Finished, Glimpse, Job, Notice, Preview, Step
from tomoloop.geometry import Region
from tomoloop.tasks.steering import Steering, View

PREVIEW_SECONDS = 2.75  # from one refresh of an unchanged view to the next
PREVIEW_BUDGET = 0.04  # seconds; a larger view is refreshed a part at a time
MOST_FOR_PREVIEWS = 0.15  # of the time, with a network that is too slow for even one part
FILL_BUDGET = 0.5  # seconds, for parts that are blank or outdated
OUTDATED = 8  # A part is, once the run has this many times the steps that it was predicted at.
PREVIEW_TILE = 256
FIRST_PREVIEW_STEP = 20
GLIMPSE_SHARE = 0.002  # of the time, at most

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
            yield from previews.refresh(steering.view, event.number)
        while steering.paused and not steering.stop.is_set():
            since = time.monotonic()
            yield from previews.refresh(steering.view, event.number)
            steering.stop.wait(0.05)
            trainer.discount(time.monotonic() - since)
    assert finished
    if finished.completed:
        yield from previews.refresh(steering.view, trainer.state.step, final=True)
    return finished


@dataclass
class _Previews:
    previewer: Previewer | None
    view: View | None = None
    step_of: dict[Region, int] = field(default_factory=dict)
    """For each part of the view, the step that it was last predicted at; the stalest first."""
    last_start: float = 0.0
    last_end: float = 0.0

    def refresh(self, view: View | None, step: int, final: bool = False) -> Job[None]:
        if view is None or self.previewer is None:
            return
        if view != self.view:
            parts = view.region.tiles((PREVIEW_TILE,) * 3)
            middle = np.add(view.region.start, view.region.stop)
            parts.sort(key=lambda part: np.abs(np.add(part.start, part.stop) - middle).sum())
            self.view, self.step_of = view, dict.fromkeys(parts, 0)
        stale = [part for part, last in self.step_of.items() if last != step]
        cost = self.last_end - self.last_start
        # Counted from one refresh's arrival to the next, so a long one starts early.
        ahead = self._budget(stale[0], step) if len(stale) > 1 else PREVIEW_BUDGET
        due = self.last_end + max(PREVIEW_SECONDS - ahead, (cost - FILL_BUDGET) / MOST_FOR_PREVIEWS)
        if 0 in self.step_of.values():
            # Fill a new view at once, but leave half of the time to training.
            due = min(due, self.last_end + cost)
        if not stale or (time.monotonic() < due and not final):
            return
        self.last_start = time.monotonic()
        try:
            # All before any is sent, or the viewer would redraw for each, and slow the next.
            previews = list(self._predict(view, stale, step, final))
        except USER_ERRORS as error:
            self.step_of = {}
            yield Notice(f"No preview. {error}", warning=True)
        else:
            self.last_end = time.monotonic()
            yield from previews

    def _budget(self, part: Region, step: int) -> float:
        return FILL_BUDGET if OUTDATED * self.step_of[part] <= step else PREVIEW_BUDGET

    def _predict(
        self, view: View, parts: list[Region], step: int, final: bool
    ) -> Iterator[Preview]:
        assert self.previewer
        predict = self.previewer(view.tomogram)
        for part in parts:
            late = time.monotonic() > self.last_start + self._budget(part, step)
            if late and part != parts[0] and not final:
                return
            yield Preview(view.tomogram, part.start, predict(part))
            del self.step_of[part]
            self.step_of[part] = step
