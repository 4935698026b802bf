"""One feature in a real viewer, in a process of its own. Prints the feature's seconds."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QFileDialog, QPushButton


def main(feature: str, given: dict[str, Any]) -> float:
    viewer = napari.Viewer()
    dock = {"nuclei": "Nuclei", "neurons": "Neurons"}.get(feature, "All steps")
    _, panel = viewer.window.add_plugin_dock_widget("tomoloop", dock)
    workspace = panel.workspace
    state, results, output = workspace.state, workspace.results, Path(given["output"])

    def settle() -> None:
        loop, timer = QEventLoop(), QTimer(interval=20)
        timer.timeout.connect(lambda: state.jobs.busy or loop.quit())
        timer.start()
        loop.exec()
        assert not state.error, state.error

    def press(text: str) -> None:
        QFileDialog.getOpenFileNames = lambda *_: ([given["data"]], "")
        (button,) = (one for one in panel.findChildren(QPushButton) if one.text() == text)
        button.click()

    def train() -> None:
        results.predict = lambda: None  # Segmenting afterwards is timed by itself.
        workspace.training.train(workspace.training.settings({"epochs": 2}))

    def paint() -> None:
        layer = workspace.scene.layer("annotations")
        for x in range(40, 140, 4):
            layer.paint((viewer.dims.current_step[0], 100, x), 1)
        state.project.save_paint()

    def evaluate() -> None:
        open_project()  # This starts the scoring, whose results are kept.
        panel.show_page("Review")
        workspace.review.summarise()

    def open_project() -> None:
        panel.open([Path(given["project"])])
        viewer.screenshot(flash=False)

    actions = {
        "open": open_project,
        "autosave": paint,
        "extract": lambda: workspace.importer.export_set(output),
        "train": train,
        "segment": results.predict,
        "evaluate": evaluate,
        "pick": lambda: workspace.picker.export(output, {}),
        "denoise": lambda: workspace.denoising.denoise(False),
        "suggest": workspace.annotator.suggest,
        "nuclei": lambda: press("Images…"),
        "neurons": lambda: press("Morphology…"),
    }
    if dock != "All steps":
        panel.page.use.control.import_run(Path(given["model"]))
    elif feature not in ("open", "evaluate"):
        open_project()
        results.options = workspace.denoising.options = given.get("options", {})
        state.edit_tomogram(apix=given.get("apix"))
        state.select(feature_name=given.get("feature"))
        workspace.picker.options = {"filament": True} if given.get("filament") else {}
    QTest.qWait(500)  # Lets the jobs that follow from opening start.
    settle()
    started = time.perf_counter()
    actions[feature]()
    settle()
    seconds = time.perf_counter() - started
    assert feature != "evaluate" or workspace.review.overviews
    viewer.close()
    return seconds


if __name__ == "__main__":
    print(main(sys.argv[1], json.loads(sys.argv[2])))
