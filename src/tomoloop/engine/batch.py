"""Working through many files. One bad file does not stop the rest, and other jobs can join in."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tomoloop.engine.threads import together
from tomoloop.errors import USER_ERRORS
from tomoloop.events import Failed, Job, Progress, Written
from tomoloop.io.outputs import claim

POLL_SECONDS = 0.25

Item = TypeVar("Item")


@dataclass(frozen=True)
class BatchResult:
    written: list[Written]
    failed: list[Failed]

    @property
    def paths(self) -> list[Path]:
        return [path for result in self.written for path in result.paths]


def for_each(
    items: Sequence[Item],
    name_of: Callable[[Item], str],
    work: Callable[[Item], Job[Written]],
    shared: Path | None = None,
    at_once: int = 1,
) -> Job[BatchResult]:
    """Jobs with one `shared` folder never work on an item at the same time.

    `work` must skip what is finished. An item that another job holds is tried again at the end, so
    that none is left undone if that job is killed.
    """
    outcomes: dict[int, Written | Failed] = {}

    def attempt(index: int) -> Job[None]:
        name = name_of(items[index])
        try:
            with claim(shared, name) if shared else nullcontext(True) as ours:
                if not ours:
                    return
                outcomes[index] = yield from work(items[index])
        except USER_ERRORS as error:
            outcomes[index] = Failed(name, str(error))
        yield outcomes[index]

    while left := [index for index in range(len(items)) if index not in outcomes]:
        yield from together(list(map(attempt, left)), at_once)
        if len(outcomes) < len(items):
            yield Progress("Waiting for other jobs", len(outcomes) / len(items))
            time.sleep(POLL_SECONDS)
    ordered = [outcomes[index] for index in range(len(items))]
    return BatchResult(
        [one for one in ordered if isinstance(one, Written)],
        [one for one in ordered if isinstance(one, Failed)],
    )
