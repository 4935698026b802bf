"""Paints, places boxes, trains and segments until it is killed. It prints what has been saved."""

import itertools
import sys
from pathlib import Path

import napari
from qtpy.QtCore import QTimer

import tomoloop.api  # noqa: F401  So that no kill is spent on loading torch.

QUICK = {"size": "16x32x32", "batch_size": 2, "steps_per_epoch": 3, "epochs": 8}

folder, life = Path(sys.argv[1]), int(sys.argv[2])
viewer = napari.Viewer()
_, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
panel.open([folder])
workspace, state = panel.workspace, panel.workspace.state
workspace.boxes.edge = 16
turns, unsaved = itertools.count(), []


def tell(*words):
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


def tell_strokes():
    while unsaved:
        tell("paint", *unsaved.pop())


def act():
    turn, training = next(turns), workspace.training
    if state.error:
        tell("error", state.error)
    if not state.jobs.busy:
        if training.saved.completed:
            training.train(training.settings(QUICK | {"title": f"run_{life}_{turn}"}))
        else:
            training.resume(None, {})
    voxel = (life % 48, 10 + turn // 10 % 10 * 10, 10 + turn % 10 * 10)
    workspace.scene.layer("annotations").paint(voxel, 1)
    unsaved.append(voxel)
    if turn % 4 == 0:
        workspace.boxes.add(box := workspace.boxes.new(voxel))
        tell("box", *box.start)


state.painted.connect(tell_strokes)
timer = QTimer(interval=100, timeout=act)
timer.start()
tell("ready")
napari.run()
