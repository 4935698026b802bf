import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from qtpy.QtWidgets import QComboBox, QPushButton, QWidget

import tomoloop
from tomoloop.gui.docks import OTHER_TASKS, PAGES
from tomoloop.gui.forms import Form
from tomoloop.gui.review import HIT
from tomoloop.gui.state import TASK
from tomoloop.io.project.folder import Project
from tomoloop.settings import TrainSettings

QUICK = {"size": (16, 32, 32), "batch_size": 2, "steps_per_epoch": 10}


def test_stop_resume_and_refine_with_validation_curves(user, sample, training_set):
    user.panel.open([sample])
    user.page("Data")
    user.press("Training set…", choosing=training_set)
    page, training = user.page("Train"), user.workspace.training
    page.advanced.set_values(QUICK | {"epochs": 12})
    user.press(page.train)
    user.wait(lambda: training.epochs)
    user.press(page.stop)
    user.finish()
    assert 0 < len(training.epochs) < 12
    user.press(page.resume)
    user.finish()
    assert [epoch.number for epoch in training.epochs] == list(range(1, 13))
    assert all(len(plot.curves["validation"].getData()[0]) == 12 for plot in page.plots)
    assert not page.resume.isEnabled()

    page.parent_run.setCurrentText("model_1")
    page.advanced.set_values(QUICK | {"epochs": 1})
    first_loss = training.epochs[0].training["loss"]
    user.press(page.train)
    user.finish()
    assert user.workspace.results.run == "model_2"
    assert training.epochs[0].training["loss"] < first_loss

    review = user.page("Review")
    review.rival.activated.emit(1)
    user.press(review.agreement)
    user.finish()
    assert all(
        label.text().startswith(run)
        for label, run in zip(review.scores, ("model_2", "model_1"), strict=True)
    )
    results = [
        user.state.project.results(run, user.state.entry)["membrane"]
        for run in ("model_1", "model_2")
    ]
    both = np.logical_and(*(tomoloop.read_volume(path).data >= 64 for path in results))
    assert np.array_equal(np.asarray(user.workspace.scene.layer("agreement").data) == HIT, both)


def test_errors_from_the_thread_appear_in_the_dock(user, sample, monkeypatch):
    user.panel.open([sample])
    page = user.page("Train")
    page.advanced.set_values({"gpu": "97"})
    user.press(page.train)
    user.finish(errors=True)
    assert user.panel.status.error.text().startswith("“Device” 97")

    def crash(*_):
        raise RuntimeError("cuDNN fell over")

    monkeypatch.setattr("tomoloop.tasks.segment.task.SegmentationTask.tally", crash)
    page.advanced.set_values({})
    user.press(page.train)
    user.finish(errors=True)
    assert "RuntimeError: cuDNN fell over" in user.panel.status.error.text()
    assert page.train.isEnabled()


def test_prediction_can_be_cancelled_and_leaves_no_result(user, sample, model):
    user.panel.open([sample])
    page = user.page("Predict")
    user.press("Import…", choosing=model / "model.safetensors")
    page.advanced.set_values({"tile": (4, 16, 16), "tta": 16})
    user.press("Whole project")
    user.wait(lambda: user.state.jobs[TASK].fraction is not None)
    user.press("Cancel")
    user.finish()
    assert not list((sample / "results").rglob("*.*"))
    page.advanced.set_values({})
    user.press("Visible region")
    user.finish()
    assert np.asarray(user.workspace.results.overlays["membrane"]).any(axis=(1, 2)).nonzero()[
        0
    ].tolist() == [24]


def test_training_outlives_its_dock_and_shows_in_another(user, sample):
    user.panel.open([sample])
    user.page("Train").advanced.set_values(QUICK)
    user.press(user.panel.pages["Train"].train)
    user.dock.destroyOnClose()
    _, dock = user.viewer.window.add_plugin_dock_widget("tomoloop", "Train")
    user.wait(lambda: dock.page.plots[0].curves["training"].getData()[0] is not None)
    assert dock.page.stop.isEnabled()


CLOSING = """
import os, sys, pathlib, napari
from qtpy.QtCore import QTimer
viewer = napari.Viewer()
_, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
panel.open([pathlib.Path(sys.argv[1])])
workspace = panel.workspace
workspace.training.train(workspace.training.settings({"size": "16x32x32", "steps_per_epoch": 5}))
def check():
    if workspace.training.epochs:
        timer.stop()
        workspace.scene.layer("annotations").paint((1, 5, 5), 255)
        QTimer.singleShot(int(sys.argv[3]), lambda: eval(sys.argv[2]))
timer = QTimer(interval=20, timeout=check)
timer.start()
napari.run()
"""


@pytest.mark.parametrize(
    ("ending", "delay", "status"), [("viewer.close()", 0, 0), ("os._exit(9)", 1500, 9)]
)
def test_closing_or_dying_mid_run_loses_nothing(sample, ending, delay, status):
    result = subprocess.run(
        [sys.executable, "-c", CLOSING, sample, ending, str(delay)],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    project = Project.edit(sample)
    assert project.paint(project.document.tomograms[0])[1, 5, 5] == 255
    project.close()
    assert tomoloop.train(
        title="model_1", output=project.run_folder("model_1"), resume=True, minutes=0.001
    ).completed


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_page_fits_a_small_dock_and_explains_itself(user, sample, model, theme):
    user.viewer.theme = theme
    user.panel.open([sample])
    user.workspace.results.import_model(model)
    user.workspace.results.predict(whole_project=True)
    for name in PAGES:
        page = user.page(name)
        page = page.learn if name == "Denoise" else page
        user.finish()
        user.screenshot(f"{theme}_{name}")
        assert user.dock.width() <= 420
        assert user.panel.window().height() <= 900
        assert page.widget().width() <= page.viewport().width()
        assert not page.verticalScrollBar().isVisible()
        buttons = [
            b for b in page.findChildren(QPushButton) if b.isVisible() and b.text() != "Advanced"
        ]
        assert all(button.width() >= button.sizeHint().width() for button in buttons)
        assert all(widget.toolTip() for widget in (*buttons, *page.findChildren(QComboBox)))


def test_settings_survive_their_form(qtbot):
    names = list(TrainSettings.model_fields)
    form = Form(TrainSettings, names)
    qtbot.addWidget(form)
    changes = {
        "lr_start": 1.25e-7,
        "epochs": 123_456,
        "size": (8, 16, 32),
        "arch": "large",
        "augment": False,
        "seed": 100,
        "aug_shear": "0.125:-1e-3,7",
        "class_weights": {"a b": 0.5},
    }
    for values in ({"title": "a"}, {"title": "1.0", **changes}):
        settings = TrainSettings.parse(values)
        form.set_values(dict(settings))
        assert TrainSettings.parse(form.values()) == settings


def test_a_copied_project_shows_its_results_but_never_those_of_older_weights(
    user, sample, tmp_path
):
    user.panel.open([sample])
    user.workspace.training.train(user.workspace.training.settings(QUICK | {"epochs": 1}))
    user.finish()
    copy = shutil.copytree(sample, tmp_path / "copy")
    (copy / "runs/model_1/model_1.safetensors").touch()
    user.panel.open([copy])
    assert user.workspace.results.files(user.state.entry)
    tomoloop.train(
        title="model_1", output=copy / "runs/model_1", resume=True, epochs=3, project=copy
    )
    assert not user.workspace.results.files(user.state.entry)


OPENING = """
import sys, napari
viewer = napari.Viewer()
before = set(sys.modules)
_, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
panel.workspace.state.changed.emit()
print(*set(sys.modules) - before)
viewer.close()
"""


def test_the_panel_opens_without_the_slow_imports():
    loaded = set(subprocess.check_output([sys.executable, "-c", OPENING], text=True).split())
    assert "tomoloop.gui.pages.data" in loaded
    assert not loaded & {"torch", "pandas", "scipy.ndimage", "scipy.spatial", "pyqtgraph"}


def test_no_attribute_hides_one_of_qts(user):
    """PySide6 would call it in place of Qt's method, and crash."""
    for name in (*PAGES, *OTHER_TASKS):
        user.open_dock(name)
        if name == "Train":
            user.press("Runs…")
        for widget in (user.panel, *user.panel.findChildren(QWidget)):
            if type(widget).__module__.startswith("tomoloop"):
                of_qt = next(
                    kind for kind in type(widget).__mro__ if "QtWidgets" in kind.__module__
                )
                hidden = vars(widget).keys() & dir(of_qt)
                ours = {name for name in hidden if not callable(getattr(widget, name))}
                assert not ours, type(widget)
