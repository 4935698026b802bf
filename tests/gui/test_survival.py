"""Kills, full disks, rival viewers and long sessions."""

import gc
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import napari
import numpy as np
import psutil
import pytest
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QMessageBox

import tomoloop
from tomoloop.engine.loop import Trainer
from tomoloop.events import Progress
from tomoloop.gui.docks import Dock
from tomoloop.gui.jobs import Work
from tomoloop.io.models import find_weights, read_model
from tomoloop.io.project import edits
from tomoloop.io.project.folder import Project
from tomoloop.io.runs import RunFolder
from tomoloop.io.segmentations import made_by

KILLS = int(os.environ.get("TOMOLOOP_KILLS", 2))
TINY = {"size": "16x32x32", "batch_size": 1, "steps_per_epoch": 2, "epochs": 1}


def new_project(folder, file):
    project = Project.edit(folder)
    document = edits.with_features(project.document, ["membrane"])
    project.update(edits.with_tomogram(project, document, tomoloop.read_volume(file)))
    entry = project.document.tomograms[0]
    project.paint(entry)[-1, 4:8, 4:8] = 1
    box = edits.new_box("slice", ["membrane"], (entry.shape[0] - 1, 8, 8), 16, entry.shape)
    project.update(project.document.with_tomogram(entry.name, boxes=(box,)))
    project.close()
    return project.folder


def test_a_killed_viewer_loses_nothing_that_was_saved(seen, save, tmp_path, rng):
    file, told = save("TS_1.mrc", seen.tomogram), []
    folder = new_project(tmp_path / "project", file)
    for life in range(KILLS):
        command = [sys.executable, Path(__file__).with_name("scripted_user.py"), folder, str(life)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
            assert viewer.stdout.readline() == "ready\n"
            told.append(viewer.stdout.readline().split())
            time.sleep(rng.uniform(0, 4))
            assert viewer.poll() is None
            viewer.kill()
            told += [line.split() for line in viewer.stdout]
        assert not [words for words in told if words[0] == "error"]

        project = Project.edit(folder)
        (entry,) = project.document.tomograms
        paint = np.asarray(project.paint(entry))
        for kind, *words in told:
            place = tuple(map(int, words))
            assert paint[place] if kind == "paint" else place in [b.start for b in entry.boxes]
        assert all(paint[box.region.index].any() for box in entry.boxes)
        for run in project.runs():
            weights = find_weights(project.run_folder(run))
            read_model(weights)
            if (saved := RunFolder(weights.parent, run)).state.exists():
                assert saved.load()[0].step > 0
            for result in project.results(run, entry).values():
                assert made_by(result, weights)
                whole = tomoloop.predict(file, weights)["membrane"]
                assert np.abs(tomoloop.read_volume(result).data - whole * 127).max() < 1
        project.close()
    for state in folder.glob("runs/*/resume.state"):
        assert tomoloop.train(title=state.parent.name, output=state.parent, resume=True).completed


@contextmanager
def full_disk(room=0):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_reported_and_costs_no_annotation(user, seen, save, monkeypatch):
    user.add(save("TS_1.mrc", seen.tomogram))
    user.drag((40, 40))
    folder, boxes = user.state.project.folder, user.workspace.boxes
    outlines = user.workspace.scene.layer("boxes").data.copy()

    def saved():
        project = Project(folder)
        (entry,) = project.document.tomograms
        return len(entry.boxes), project.paint(entry)[24, 20, [20, 90]].tolist()

    with full_disk():
        user.drag((8, 40), (18, 40), (28, 40))
        assert "No room" in user.panel.status.error.text()
        assert np.array_equal(user.workspace.scene.layer("boxes").data, outlines)
        assert boxes.can_undo
        user.key(Qt.Key.Key_Q)
        user.drag((20, 20))
        user.wait(lambda: "not saved yet" in user.state.error, errors=True)
        assert saved() == (1, [0, 0])
    user.wait(lambda: not user.state.error, errors=True)
    assert saved() == (1, [1, 0])

    disk = full_disk()
    disk.__enter__()

    def make_room(*_):
        disk.__exit__(None, None, None)
        return QMessageBox.StandardButton.Retry

    monkeypatch.setattr(QMessageBox, "critical", make_room)
    user.workspace.scene.layer("annotations").paint((24, 20, 90), 1)
    user.workspace.close()
    assert saved() == (1, [1, 1])


# mrcfile leaves a file open if it cannot make it long enough.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_ends_jobs_with_a_message_and_they_run_again(user, seen, save, tmp_path):
    user.panel.open([new_project(tmp_path / "project", save("TS_1.mrc", seen.tomogram))])
    workspace = user.workspace
    training, results = workspace.training, workspace.results

    def fails(action, room=50_000):
        with full_disk(room):
            user.state.act(action)
            user.finish(errors=True)
        assert "No room" in user.state.error
        user.state.act(lambda: None)

    fails(lambda: training.train(training.settings(TINY | {"title": "a"})))
    assert results.run is None
    training.train(training.settings(TINY | {"title": "b"}))
    user.finish()
    fails(lambda: training.resume(None, {"epochs": 2}))
    assert training.saved.step == 2

    user.state.edit_tomogram(invert=True)
    fails(results.predict)
    assert not results.overlays
    results.predict()
    user.finish()
    fails(lambda: workspace.review.change(smallest=10))
    fails(lambda: workspace.review.export(tmp_path / "masks"))
    assert not list((tmp_path / "masks").iterdir())
    assert results.overlays["membrane"].result is not None
    gc.collect()


def test_two_viewers_never_edit_the_same_files(user, seen, save, stained):
    file = save("TS_1.mrc", seen.tomogram)
    user.add(file)
    Image.fromarray(stained(0)[0]).save("slide.png")
    user.workspace.nuclei_painter.open(Path("slide.png"), 1)
    viewer = napari.Viewer()
    _, rival = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
    state = rival.workspace.state
    for path in (file, user.state.project.folder):
        rival.open([path])
        assert "open in another viewer" in state.error
        assert state.project is None
    state.act(rival.workspace.nuclei_painter.open, Path("slide.png"), 1)
    assert "Another viewer is painting" in state.error

    user.workspace.boxes.add(user.workspace.boxes.new((24, 50, 50), "volume"))
    user.workspace.close()
    rival.open([user.state.project.folder])
    assert len(state.entry.boxes) == 1
    rival.workspace.nuclei_painter.open(Path("slide.png"), 1)
    viewer.close()


def test_fifty_rounds_of_open_train_and_close_leave_nothing_behind(user, seen, save, tmp_path):
    file, process = save("TS_1.mrc", seen.tomogram[:16, :32, :32]), psutil.Process()

    def census():
        for _ in range(2):
            gc.collect()
            user.settle()
        kinds = Project, Trainer, Dock
        alive = Counter(k.__name__ for o in gc.get_objects() for k in kinds if k in type(o).__mro__)
        # Python lists a stand-in for each Qt thread that it has seen, even one that has ended.
        threads = [one for one in threading.enumerate() if not one.name.startswith("Dummy")]
        counts = {**alive, "threads": len(threads), "widgets": len(QApplication.allWidgets())}
        return counts, process.num_threads(), process.memory_info().rss

    user.viewer.window.resize(900, 500)

    for number in range(55):
        if number == 5:
            counts, native_threads, memory = census()
        user.open_dock("All steps").open([new_project(tmp_path / str(number), file)])
        page = user.panel.show_page("Train")
        page.advanced.set_values(TINY)
        page.refresh()
        page.train.click()
        user.finish()
        assert user.workspace.results.overlays
    after = census()
    assert after[0] == counts
    assert after[1] <= native_threads + 4  # Qt's pool of threads comes and goes.
    # A model with its optimiser takes 5 MB, so keeping each would add 250 MB.
    assert after[2] < memory + 40 * 2**20


def test_garbage_is_never_collected_in_a_jobs_thread(user):
    freed_in = set()

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            freed_in.add(threading.get_ident())

    def litter():
        for _ in range(10_000):
            Cycle()
        while not freed_in:
            yield Progress("Waiting", 0)
            time.sleep(0.05)

    user.state.start_task(Work("Littering", litter))
    user.finish()
    assert freed_in == {threading.get_ident()}
    assert gc.isenabled()
