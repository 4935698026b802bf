"""Finding the batch size that trains fastest."""

import time
from dataclasses import dataclass
from typing import Any

from tomoloop.engine.devices import is_out_of_memory
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress

SECONDS = 1.0  # for each size, and at least two steps
SLOWEST_STEP = 5.0
LARGEST = 1024


@dataclass(frozen=True)
class Timing:
    batch_size: int
    patches_per_second: float
    epochs_per_hour: float
    run_minutes: float
    run_epochs: float

    def cells(self) -> tuple[str, ...]:
        run = f"{self.run_epochs:.0f} epochs in {self.run_minutes:.1f} min"
        return (
            str(self.batch_size),
            f"{self.patches_per_second:.1f}",
            f"{self.epochs_per_hour:.0f}",
            run,
        )


@dataclass(frozen=True)
class BatchReport:
    HEADINGS = ("batch", "patches/s", "epochs/h", "the run")

    timings: list[Timing]
    ended_by: str

    @property
    def best(self) -> int:
        return max(self.timings, key=lambda timing: timing.patches_per_second).batch_size

    @property
    def summary(self) -> str:
        return f"{self.ended_by} The fastest is --batch-size {self.best}."

    def __str__(self) -> str:
        rows = (self.HEADINGS, *(timing.cells() for timing in self.timings))
        return "\n".join([*("{:>6} {:>10} {:>9}  {}".format(*row) for row in rows), self.summary])


def find_batch_size(trainer: Trainer[Any], bytes_per_crop: int) -> Job[BatchReport]:
    """Real steps on real crops. It spoils the trainer's weights, and writes nothing."""
    task: Any = trainer.task
    timings: list[Timing] = []
    ended_by, size = "That is the largest size.", task.smallest_batch
    while size <= LARGEST:
        yield Progress(f"Timing batches of {size}", len(timings) / 8)
        task.batch_size = size
        # Short of memory, a CPU process is killed rather than told.
        may_fit = 2 * size * bytes_per_crop <= task.device.free_memory()
        seconds = _time(trainer) if may_fit else None
        if not seconds:
            ended_by = f"Batches of {size} do not fit in memory."
            break
        timings.append(_timing(task, seconds))
        if len(timings) > 1 and timings[-1].patches_per_second < timings[-2].patches_per_second:
            ended_by = f"Throughput falls at {size}."
            break
        if seconds > SLOWEST_STEP:
            ended_by = "Larger batches take too long to time."
            break
        size *= 2
    if not timings:
        raise TomoloopError(f"{ended_by} Choose a smaller --size or --arch.")
    return BatchReport(timings, ended_by)


def _time(trainer: Trainer[Any]) -> float | None:
    """Seconds for each step, after one to warm up. None if memory runs out."""
    try:
        trainer.update(trainer.batch_at(0), 0)
        started, steps = time.perf_counter(), 0
        while steps < 2 or time.perf_counter() - started < SECONDS:
            steps += 1
            trainer.update(trainer.batch_at(steps), 0)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            return None
        raise
    return (time.perf_counter() - started) / steps


def _timing(task: Any, step_seconds: float) -> Timing:
    settings, epoch_minutes = task.settings, step_seconds * task.steps_per_epoch / 60
    minutes = settings.epochs * epoch_minutes if settings.epochs else settings.budget_minutes
    rate = task.batch_size / step_seconds
    return Timing(task.batch_size, rate, 60 / epoch_minutes, minutes, minutes / epoch_minutes)
