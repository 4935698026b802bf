import copy

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt

from tomoloop.io.project.folder import Project

KEY, CONTROL = Qt.Key, Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def user(user, seen, save):
    user.add(
        save("TS_1.mrc", seen.tomogram, (20, 7, 7)), save("TS_2.mrc", seen.tomogram[:30, :80], 13)
    )
    user.page("Annotate").edge.setValue(32)
    return user


def on_disk(user):
    project = Project(user.state.project.folder)
    return project.document.tomograms[0].boxes, np.asarray(
        project.paint(project.document.tomograms[0])
    )


def test_boxes_are_placed_moved_deleted_and_undone(user):
    def starts():
        return [box.start for box in on_disk(user)[0]]

    user.drag((40, 60))
    assert starts() == [(24, 24, 44)]
    user.drag((24, 60), (30, 60), (34, 55))
    assert starts() == [(24, 34, 39)]
    user.key(KEY.Key_D)
    user.drag((90, 20))
    assert [(box.kind, box.size) for box in user.state.entry.boxes] == [
        ("slice", (1, 32, 32)),
        ("background", (5, 16, 16)),
    ]
    user.key(KEY.Key_Delete)
    user.drag((34, 55), button=Qt.MouseButton.RightButton)
    assert starts() == []
    for expected in ([(24, 34, 39)], [(24, 34, 39), (22, 82, 12)], [(24, 34, 39)], [(24, 24, 44)]):
        user.key(KEY.Key_Z, CONTROL)
        assert starts() == expected
    user.drag((90, 90), (80, 80), (70, 70))
    assert starts() == [(24, 24, 44)]


def test_outlines_have_their_true_size_and_the_list_jumps_to_them(user):
    user.press("Volume")
    user.drag((40, 60))
    layer, scene = user.workspace.scene.layer("boxes"), user.workspace.scene
    assert sorted(np.abs(layer.data[:, 1]).sum(1)) == [32] * 4
    user.viewer.dims.set_current_step(0, 3)
    assert len(layer.data) == 0
    table = user.panel.pages["Annotate"].table
    user.qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(20, 10))
    assert scene.plane().start[0] == 24
    assert np.asarray(scene.layer("supervised").data).sum() == 16 * 32 * 32
    user.viewer.dims.ndisplay = 3
    assert sorted(np.abs(layer.data[:, 1]).sum(1)) == [16] * 4 + [32] * 8
    assert user.viewer.dims.range[0] == (0, 47 * 20, 20)
    user.screenshot("box_3d")


def test_strokes_and_their_undo_save_themselves(user):
    user.key(KEY.Key_Q)
    user.drag((20, 20), (20, 40), (20, 60))
    user.press("Ignore")
    user.drag((80, 80))
    user.wait(lambda: on_disk(user)[1][24, 80, 80] == 255)
    assert (on_disk(user)[1][24, 20, 20:61] == 1).all()
    user.key(KEY.Key_Z, CONTROL)
    user.wait(lambda: on_disk(user)[1].max() == 1)


def test_undo_never_reaches_into_another_tomogram(user):
    user.key(KEY.Key_Q)
    user.drag((20, 20))
    user.key(KEY.Key_Z, CONTROL)
    user.key(KEY.Key_PageDown)
    layer = user.workspace.scene.layer("annotations")
    layer.redo()
    assert (layer.data.shape, tuple(layer.scale), layer.mode) == (
        (30, 80, 112),
        (13, 13, 13),
        "paint",
    )
    assert not layer.data.is_painted
    assert user.viewer.dims.range[0] == (0, 29 * 13, 13)


def test_boxes_land_on_the_right_voxels_of_a_shifted_layer(user):
    user.workspace.scene.layer("tomogram").translate = (0, 70, -140)
    user.drag((50, 40))
    assert user.state.entry.boxes[0].start == (24, 24, 44)
    user.key(KEY.Key_Q)
    user.drag((50, 40))
    assert user.workspace.scene.layer("annotations").data[24, 40, 60] == 1
    user.key(KEY.Key_PageDown)
    assert not any(layer.translate.any() for layer in user.viewer.layers)


def test_a_deleted_layer_comes_back_with_its_paint(user):
    user.key(KEY.Key_Q)
    user.drag((20, 20))
    user.viewer.layers.clear()
    user.press("Feature (Q)")
    assert user.workspace.scene.layer("annotations").data[24, 20, 20] == 1


def test_only_features_can_be_painted(user):
    user.key(KEY.Key_Q)
    user.key(KEY.Key_Equal)
    user.drag((20, 20))
    layer = user.workspace.scene.layer("annotations")
    assert layer.data[24, 20, 20] == 1
    assert np.array_equal(copy.deepcopy(layer.data), layer.data)


def test_the_layers_can_be_rebuilt_under_the_brush(user, seen, save):
    user.add(save("no_size.tif", seen.tomogram, None), feature=None)
    for _ in range(4):
        user.key(KEY.Key_Q)
        user.key(KEY.Key_PageDown)
        user.canvas.repaint()
    assert user.workspace.scene.layer("tomogram").name == "TS_1"


def test_undoing_an_accepted_prediction_takes_its_box_too(user, model):
    user.state.edit_tomogram(apix=10)
    user.workspace.results.import_model(model)
    user.workspace.results.predict()
    user.finish()
    user.workspace.boxes.edge = 112
    user.key(KEY.Key_A)
    user.wait(lambda: on_disk(user)[1].any())
    user.key(KEY.Key_Z, CONTROL)
    user.wait(lambda: not on_disk(user)[0])
    assert not on_disk(user)[1].any()

    user.press("Rename…")
    assert "keeps that name" in user.state.error
    user.state.edit_tomogram(invert=True)
    assert not user.workspace.results.overlays
