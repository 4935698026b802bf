"""Running the engine's generators in QThreads."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import QObject, QThread, Signal

from tomoloop import events
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Event, Job, Listener
from tomoloop.gui.collector import Collector

PROGRESS_SECONDS = 0.1


class Cancelled(Exception):
    pass


@dataclass(eq=False)
class Work:
    label: str
    start: Callable[[], Job[Any]]
    """Called in the thread, so slow imports belong inside it."""
    on_done: Callable[[Any], object] = lambda result: None
    on_event: Listener = lambda event: None
    on_end: Callable[[], object] = lambda: None
    """Called however it ended, before `on_done`."""
    stop: threading.Event | None = None
    """If the job watches this, it stops by itself. Otherwise it is closed at its next event."""
    fraction: float | None = None
    step: events.Step | None = None
    """The latest. Steps are not sent, since waking the main thread stalls training."""
    cancelled: threading.Event = field(default_factory=threading.Event)

    def abort(self) -> None:
        """Close it at its next event, even if it could stop by itself."""
        self.stop = None
        self.cancelled.set()

    def cancel(self) -> None:
        self.cancelled.set()
        if self.stop:
            self.stop.set()


class JobThread(QThread):
    """napari's own workers swallow RuntimeError, which is what torch raises."""

    reported = Signal(object, object)
    ended = Signal(object, object, object)

    def __init__(self, work: Work) -> None:
        # No parent: a running thread that is destroyed along with a dock aborts the process.
        super().__init__()
        self.work = work
        self._last_progress = 0.0

    def run(self) -> None:
        try:
            self.ended.emit(self, events.run(self.work.start(), self._report), None)
        except Exception as error:
            if not isinstance(error, (Cancelled, *USER_ERRORS)):
                logging.getLogger("tomoloop").exception("%s failed", self.work.label)
            self.ended.emit(self, None, error.with_traceback(None))

    def _report(self, event: Event) -> None:
        progress = isinstance(event, events.Progress)
        if self.work.cancelled.is_set() and (progress or not self.work.stop):
            raise Cancelled
        if isinstance(event, events.Step):
            self.work.step = event
            return
        if progress:
            if time.monotonic() < self._last_progress + PROGRESS_SECONDS:
                return
            self._last_progress = time.monotonic()
        self.reported.emit(self, event)


class Jobs(QObject):
    """At most one job in each named slot. Callbacks run in the main thread."""

    progressed = Signal()

    def __init__(
        self,
        listen: Listener,
        attempt: Callable[..., object],
        fail: Callable[[BaseException], None],
        changed: Callable[[], None],
    ) -> None:
        super().__init__()
        self._listen, self._attempt, self._fail, self._changed = listen, attempt, fail, changed
        self._threads: dict[str, JobThread] = {}
        self._collector = Collector(self)

    def __getitem__(self, slot: str) -> Work | None:
        return self._threads[slot].work if slot in self._threads else None

    @property
    def busy(self) -> bool:
        return bool(self._threads)

    def start(self, slot: str, work: Work) -> None:
        assert slot not in self._threads
        thread = self._threads[slot] = JobThread(work)
        thread.reported.connect(self._on_event)
        thread.ended.connect(self._on_end)
        self._collector.take_over()
        thread.start(QThread.Priority.LowPriority)
        self._changed()

    def stop_all(self) -> None:
        """Waits, so that training can save its state. Nothing more is heard from these jobs."""
        threads, self._threads = list(self._threads.values()), {}
        for thread in threads:
            thread.work.cancel()
        for thread in threads:
            thread.wait()
        self._collector.hand_back()

    def _on_event(self, thread: JobThread, event: Event) -> None:
        if thread not in self._threads.values():
            return
        if isinstance(event, events.Progress):
            thread.work.label, thread.work.fraction = event.label, event.fraction
            self.progressed.emit()
        self._listen(event)
        self._attempt(thread.work.on_event, event)

    def _on_end(self, thread: JobThread, result: Any, error: BaseException | None) -> None:
        if thread not in self._threads.values():
            return
        thread.wait()
        self._threads = {
            slot: other for slot, other in self._threads.items() if other is not thread
        }
        if not self._threads:
            self._collector.hand_back()
        self._attempt(thread.work.on_end)
        if error is None:
            self._attempt(thread.work.on_done, result)
        elif isinstance(error, Cancelled):
            self._listen(events.Notice("Cancelled."))
        else:
            self._fail(error)
        self._changed()
