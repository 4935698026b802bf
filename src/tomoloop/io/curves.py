"""The curves of training runs, as a table and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.events import Epoch
from tomoloop.io.atomic import staged
from tomoloop.io.documents import write_table
from tomoloop.io.outputs import refuse_existing
from tomoloop.io.runs import log_row

Runs = Mapping[str, Sequence[Epoch]]


def metrics_of(runs: Runs) -> list[str]:
    latest = (epochs[-1] for epochs in runs.values() if epochs)
    return list(dict.fromkeys(["loss", *(m for e in latest for m in (*e.training, *e.validation))]))


def write_curves(runs: Runs, path: Path) -> tuple[Path, Path]:
    """Writes `path` with the endings .csv and .png."""
    from matplotlib.figure import Figure

    path = path / "curves" if path.is_dir() else path
    stem = path.name.removesuffix(".csv").removesuffix(".png")
    table, picture = path.with_name(f"{stem}.csv"), path.with_name(f"{stem}.png")
    if not any(runs.values()):
        raise TomoloopError("There are no curves yet. Wait for the first epoch.")
    # An earlier export may be replaced, but neither a run's log nor any other file.
    if not (table.exists() and table.read_bytes().startswith(b"run,epoch,")):
        refuse_existing([table, picture], "Choose another name.")
    write_table(table, ({"run": run, **log_row(e)} for run, epochs in runs.items() for e in epochs))
    metrics = [metric for metric in metrics_of(runs) if "_" not in metric]
    figure = Figure((4 * len(metrics) + 2, 3.6), layout="constrained")
    (row,) = figure.subplots(1, len(metrics), squeeze=False)
    for axes, metric in zip(row, metrics, strict=True):
        _plot(axes, runs, metric)
    figure.legend(loc="outside right upper", fontsize="small")
    with staged(picture) as partial:
        figure.savefig(partial, format="png", dpi=120)
    return table, picture


def _plot(axes: Any, runs: Runs, metric: str) -> None:
    for number, (run, epochs) in enumerate(runs.items()):
        for side, style in (("training", ":"), ("validation", "-")):
            scored = [epoch for epoch in epochs if metric in getattr(epoch, side)]
            x, y = [e.number for e in scored], [getattr(e, side)[metric] for e in scored]
            label = f" {run}, {side}".replace("$", r"\$") if metric == "loss" else None
            if scored:
                axes.plot(x, y, style, marker=".", color=f"C{number}", label=label)
    axes.set(xlabel="epoch", ylabel=metric)
