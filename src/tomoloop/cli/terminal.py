"""Showing a job's events in a terminal or a log file."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from tomoloop import events
from tomoloop.errors import TomoloopError
from tomoloop.events import Event, Finished, Job, Result
from tomoloop.ranks import rank

if TYPE_CHECKING:
    from tomoloop.engine.batch import BatchResult
    from tomoloop.tasks.segment.report import Evaluation

SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _console(stderr: bool = False) -> Console:
    # File names and features are text, whatever brackets or colons they hold.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show(
    job: Job[Result], on_signal: Callable[[int], None] | None = None, quiet: bool = False
) -> Result:
    console, errors = _console(), _console(stderr=True)
    console.quiet = errors.quiet = quiet
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal or rank() > 0,
    )
    line = bar.add_task("", total=1, visible=False)

    latest = [""]

    def listen(event: Event) -> None:
        match event:
            case events.Notice(text, warning=True):
                (console if errors.is_terminal else errors).print(
                    f"Warning: {text}", style="yellow"
                )
            case events.Notice(text):
                console.print(text)
            case events.Failed(_, message):
                (console if errors.is_terminal else errors).print(f"Error: {message}", style="red")
            case events.Progress(label, fraction):
                bar.update(line, description=label, completed=fraction, visible=True)
            case events.Step(loss=loss, fraction=fraction):
                text = f"loss {loss:.3f}{latest[-1]}"
                bar.update(line, description=text, completed=fraction, visible=True)
            case events.Epoch(number, elapsed, _, training, validation):
                sides = {"train": training, "val": validation}
                latest.append("".join(_brief(name, s) for name, s in sides.items() if s))
                held_out = f" | validation {_scores(validation)}" if validation else ""
                console.print(f"epoch {number:3d} {elapsed:5.0f} s  {_scores(training)}{held_out}")
            case events.Written(_, paths, skipped):
                for path in paths:
                    console.print(f"{'Already done:' if skipped else 'Wrote'} {path}")
            case Finished(weights=weights, completed=True):
                console.print(f"The model is in {weights}")
            case Finished(folder=folder):
                console.print(f"Stopped and saved in {folder}. Go on with --resume.")

    with bar, _signals(on_signal or _interrupt):
        return events.run(job, listen)


def show_training(start: Callable[[threading.Event], Job[Finished]]) -> int:
    """The first Ctrl-C or SIGTERM saves the run and stops; a second Ctrl-C does not wait."""
    stop, received = threading.Event(), []

    def on_signal(number: int) -> None:
        if stop.is_set() and number == signal.SIGINT:
            _interrupt(number)
        received.append(number)
        stop.set()

    result = show(start(stop), on_signal, quiet=rank() > 0)
    stopped = isinstance(result, Finished) and not result.completed
    return 128 + received[0] if stopped and received else 0


def show_batch(job: "Job[BatchResult]") -> int:
    result = show(job)
    if result.failed and len(result.failed) + len(result.written) > 1:
        names = ", ".join(failure.name for failure in result.failed)
        raise TomoloopError(f"{len(result.written)} done, {len(result.failed)} failed: {names}.")
    return 1 if result.failed else 0


def print_scores(evaluation: "Evaluation", folder: Path | None) -> None:
    near = f"±{evaluation.tolerance:g}"
    table = Table(
        title="At threshold 0.5", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for heading in ("tomogram", "feature"):
        table.add_column(heading, overflow="fold")
    for heading in (
        "prec.",
        "recall",
        "Dice",
        f"prec.\n{near}",
        f"recall\n{near}",
        f"Dice\n{near}",
        "best\nthresh.",
        "best\nDice",
    ):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in evaluation.rows():
        table.add_row(*map(_cell, row.values()))
    console = _console()
    if not console.is_terminal:
        console.width = 200
    console.print(table, soft_wrap=False)
    if folder:
        console.print(f"Wrote evaluation.json, .csv and .png to {folder}")


def print_table(scores: Any) -> None:
    """Anything with `rows`."""
    rows = scores.rows()
    table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(_cell, row.values()))
    _console().print(table, soft_wrap=False)
    if hasattr(scores, "accuracy"):
        print(f"Accuracy {scores.accuracy:.3f}, macro F1 {scores.macro_f1:.3f}")


def _cell(value: Any) -> str:
    return (
        str(value) if isinstance(value, str | int) else "-" if math.isnan(value) else f"{value:.3f}"
    )


def _scores(scores: Mapping[str, float]) -> str:
    return " ".join(f"{name} {_cell(value)}" for name, value in scores.items() if "_" not in name)


def _brief(side: str, scores: Mapping[str, float]) -> str:
    """Initials only, to leave room for the bar."""
    values = (f"{name[0].upper()} {value:.2f}" for name, value in scores.items() if "_" not in name)
    return f" | {side} {' '.join(values)}"


def _interrupt(number: int) -> None:
    """An exception, unlike the default death by SIGTERM, removes half-written files."""
    raise KeyboardInterrupt


@contextmanager
def _signals(handler: Callable[[int], None]) -> Iterator[None]:
    before = [signal.signal(kind, lambda number, _: handler(number)) for kind in SIGNALS]
    try:
        yield
    finally:
        for kind, previous in zip(SIGNALS, before, strict=True):
            signal.signal(kind, previous)
