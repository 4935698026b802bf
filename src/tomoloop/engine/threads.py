"""Several jobs at once, as one job."""

import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import SimpleQueue

from tomoloop.events import Event, Job, run


def together(jobs: Sequence[Job[None]], threads: int) -> Job[None]:
    """If one fails, or this is closed, the others are closed at their next event."""
    if min(threads, len(jobs)) <= 1:
        for job in jobs:
            yield from job
        return
    news: SimpleQueue[Event | Future[None]] = SimpleQueue()
    closed = threading.Event()

    def pass_on(event: Event) -> None:
        if closed.is_set():
            raise CancelledError
        news.put(event)

    def work(job: Job[None]) -> None:
        try:
            run(job, pass_on)
        except Exception as error:
            # Its future would keep the failed job's tensors until the next garbage collection.
            traceback.clear_frames(error.__traceback__)
            raise

    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            pool.submit(work, job).add_done_callback(news.put)
        for _ in jobs:
            while not isinstance(item := news.get(), Future):
                yield item
            item.result()
    finally:
        closed.set()
        pool.shutdown(cancel_futures=True)
