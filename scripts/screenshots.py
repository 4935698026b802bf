"""Makes the manual's screenshots from a real session on the simulated sample.

xvfb-run -a -s "-screen 0 1600x1000x24" python scripts/screenshots.py
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import napari
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

import tomoloop
from tomoloop.events import run
from tomoloop.io.labels import FEATURE
from tomoloop.io.project.imports import reference_mask
from tomoloop.tasks.sample import create_sample_project

IMAGES = Path(__file__).parents[1] / "docs" / "images"
CENTRES = [(30, 70, 190), (64, 190, 70), (20, 150, 150), (72, 90, 90), (8, 60, 60), (48, 128, 135)]


def main(folder: Path) -> None:
    run(create_sample_project(folder, labelled=False), lambda event: None)
    viewer = napari.Viewer()
    viewer.window.resize(1440, 860)
    _, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
    panel.open([folder])
    workspace = panel.workspace

    def wait(done: Callable[[], object]) -> None:
        QTest.qWait(500)
        while not done():
            QTest.qWait(100)
        assert not workspace.state.error, workspace.state.error

    def shoot(name: str, page: str) -> None:
        panel.show_page(page)
        QTest.qWait(700)
        screen = QApplication.primaryScreen().grabWindow(0)
        screen.copy(panel.window().geometry()).save(str(IMAGES / f"{name}.png"))

    # The paint is copied from the simulator's exact labels.
    truth = reference_mask(*workspace.state.current(), "membrane")
    paint = workspace.scene.layer("annotations")
    workspace.scene.smoothing, workspace.boxes.edge = 0.75, 96
    for centre in CENTRES:
        workspace.boxes.add(box := workspace.boxes.new(centre))
        paint.data[box.region.index] = truth[box.region.index] == FEATURE
    workspace.annotator.use_brush("paint")
    paint.refresh()
    viewer.reset_view()
    panel.status.log.clear()
    shoot("annotating", "Annotate")
    panel.show_page("Train").budget.set_values({"minutes": 0.6})
    panel.pages["Train"].train.click()
    wait(lambda: workspace.training.step and workspace.training.step.fraction > 0.8)
    shoot("training", "Train")
    wait(lambda: not workspace.state.jobs.busy)
    workspace.results.predict(whole_project=True)
    wait(lambda: not workspace.state.jobs.busy)
    workspace.state.step(1)
    panel.show_page("Review").agreement.setChecked(True)
    wait(lambda: workspace.review.overviews)
    shoot("review", "Review")

    simulation = tomoloop.simulate_tomogram(seed=1)
    halves = {half: folder / half / "simulated_2.mrc" for half in ("even", "odd")}
    for half, path in halves.items():
        tomoloop.write_volume(path, tomoloop.Volume(getattr(simulation, half), 10))
    workspace.scene.smoothing = 0
    page = panel.show_page("Denoise")
    workspace.denoising.add_halves([halves["even"]], [halves["odd"]])
    wait(lambda: not workspace.state.jobs.busy)
    page.learn.budget.set_values({"minutes": 0.4})
    page.learn.train.click()
    wait(lambda: not workspace.state.jobs.busy)
    for layer in viewer.layers:
        layer.visible = layer.name in ("simulated_2", "denoised")
    page.setCurrentWidget(page.review)
    wait(lambda: workspace.comparison.assessment)
    panel.status.log.clear()
    shoot("denoising", "Denoise")
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch) / "sample")
