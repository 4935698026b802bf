"""How the viewer responds: xvfb-run -a -s "-screen 0 1600x1000x24" python benchmarks/viewer.py"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import napari
import numpy as np
from common import TRAINING_SEED, dice, five_slices, fresh, new_project, report, write_repeated
from qtpy.QtCore import QEventLoop, Qt, QTimer
from scipy import ndimage

import tomoloop
from tomoloop.events import Event, Preview, Step
from tomoloop.gui.jobs import JobThread
from tomoloop.gui.state import TASK
from tomoloop.simulate import Simulation

LARGE = (500, 1024, 1024)
PULSE_MS = 10
# For a new process that has loaded only napari. `repaint` returns once all is drawn.
OPENING = """
import time, napari
from qtpy.QtTest import QTest
viewer = napari.Viewer()
viewer.window.resize(1500, 860)
QTest.qWait(1000)
clicked = time.perf_counter()
_, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
while not (panel.isVisible() and panel.hint.text()):
    QTest.qWait(1)
panel.repaint()
print(time.perf_counter() - clicked)
viewer.close()
"""


def spin(done: Callable[[], object], limit: float = 300) -> list[float]:
    """Run the event loop until `done`, and return how late each pulse of a timer came."""
    loop, timer, times = QEventLoop(), QTimer(interval=PULSE_MS), [time.perf_counter()]

    def pulse() -> None:
        times.append(time.perf_counter())
        if done() or times[-1] > times[0] + limit:
            loop.quit()

    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(pulse)
    timer.start()
    loop.exec()
    timer.stop()
    return list(np.diff(times))


def report_waits(what: str, gaps: list[float]) -> None:
    """An event that comes at a random moment waits out the rest of the gap that it falls in."""
    moments, pulses = np.arange(0, sum(gaps), 0.001), np.cumsum(gaps)
    waits = pulses[np.searchsorted(pulses, moments).clip(max=len(pulses) - 1)] - moments
    measured = f"{np.percentile(waits, 99) * 1000:.0f} ms (longest {max(gaps) * 1000:.0f} ms)"
    report(f"event loop, 99th percentile, {what}", measured, "≤ 100 ms")


def train(panel: Any, simulation: Simulation, what: str, minutes: float) -> None:
    workspace, refreshes, useful = panel.workspace, [], []
    by_part: dict[object, list[float]] = defaultdict(list)
    middle = workspace.scene.plane().start[0]
    true = simulation.labels[middle % len(simulation.labels)] == 1
    page = panel.show_page("Train")
    page.budget.set_values({"minutes": minutes})
    show = workspace.results.add_preview

    def watch(event: Any) -> None:
        show(event)
        if isinstance(event, Preview):
            refreshes.append(time.perf_counter())
            by_part[event.start].append(refreshes[-1])
            found = workspace.results.overlays["membrane"][middle] >= 64
            if dice(found, np.tile(true, np.floor_divide(found.shape, true.shape))) >= 0.7:
                useful.append(refreshes[-1])

    workspace.results.add_preview = watch
    pressed = time.perf_counter()
    with patch.object(JobThread, "_report", autospec=True, side_effect=JobThread._report) as sent:
        page.train.click()
        gaps = spin(lambda: not workspace.training.running)
    watched = [call.args[1] for call in sent.call_args_list if isinstance(call.args[1], Step)]
    workspace.results.add_preview = show
    assert not workspace.state.error, workspace.state.error
    first = f"{useful[0] - pressed:.1f} s" if useful else "never"
    report(f"from Train to an overlay with Dice 0.7 on the whole slice, {what}", first, "≤ 15 s")
    report(f"longest wait between refreshes, {what}", f"{np.diff(refreshes).max():.2f} s", "≤ 3 s")
    slowest = max(np.diff(times).max(initial=0) for times in by_part.values())
    report(f"longest wait of any one part of the view, {what}", f"{slowest:.1f} s")
    report_waits(f"training, {what}", gaps)
    started = time.perf_counter()
    report_waits(f"predicting, {what}", spin(lambda: not workspace.state.jobs[TASK]))
    report(f"segmenting, {what}", f"{time.perf_counter() - started:.1f} s")
    plain = plain_steps(workspace.state.project.folder, minutes)
    fewer = f"{1 - len(watched) / len(plain):.1%} ({len(watched)} against {len(plain)})"
    report(f"fewer steps than without a viewer, {what}", fewer, "≤ 5%")
    extra = f"{delayed(watched) - delayed(plain):.1%} ({delayed(plain):.1%} is lost without it too)"
    report(f"time lost in the steps that the viewer delays, {what}", extra, "≤ 5%")


def delayed(steps: list[Step]) -> float:
    """The share of the time by which steps exceed their neighbours' median.

    The machine's speed drifts by more than 5% between two runs. This cancels that, but is blind to
    a cost that most steps bear.
    """
    seconds = np.diff([step.elapsed for step in steps])
    return 1 - ndimage.median_filter(seconds, 31).sum() / seconds.sum()


def plain_steps(project: Path, minutes: float) -> list[Step]:
    options = {"title": "plain", "output": fresh("plain"), "steps_per_epoch": 50}
    events: list[Event] = []
    # A thread keeps its OpenMP workers for as long as it lives. Once there are more of them than
    # cores, they sleep between operations, and every later run in this process is 40% slower.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(
            tomoloop.train, project=project, minutes=minutes, on_event=events.append, **options
        ).result()
    return [event for event in events if isinstance(event, Step)]


def report_opening() -> None:
    seconds = [float(subprocess.check_output([sys.executable, "-c", OPENING])) for _ in range(3)]
    measured = f"{np.median(seconds):.2f} s (longest of three {max(seconds):.2f} s)"
    report("from the click in a fresh napari to the painted panel", measured, "≤ 1 s")


def main() -> None:
    report_opening()
    work, simulation = fresh("viewer"), tomoloop.simulate_tomogram(seed=TRAINING_SEED)
    large = write_repeated(work / "large.mrc", simulation.tomogram, LARGE)
    project = new_project(work / "project", {"small": simulation}, ["membrane"])
    five_slices(project, "small", simulation)
    project.close()

    viewer = napari.Viewer()
    viewer.window.resize(1500, 860)
    spin(lambda: False, 1)
    _, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
    workspace = panel.workspace
    panel.open([project.folder])
    viewer.dims.set_current_step(0, 40)  # Not one of the painted slices.
    spin(lambda: False, 1)
    train(panel, simulation, "96x256x256", 1)

    started = time.perf_counter()
    panel.open([large])
    spin(lambda: workspace.scene.volume.shape == LARGE)
    viewer.screenshot(flash=False)
    report("first slice of 500x1024x1024", f"{time.perf_counter() - started:.2f} s", "≤ 2 s")
    layer, started = workspace.scene.layer("annotations"), time.perf_counter()
    for x in range(400, 600, 4):
        layer.paint((250, 500, x), 1)
    report("one dab of the brush in it", f"{(time.perf_counter() - started) / 50 * 1000:.1f} ms")
    started = time.perf_counter()
    workspace.state.project.save_paint()
    report("saving that stroke", f"{(time.perf_counter() - started) * 1000:.0f} ms")
    for _ in range(50):
        layer.undo()
    train(panel, simulation, "500x1024x1024", 1)
    viewer.close()


if __name__ == "__main__":
    main()
