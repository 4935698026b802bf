import numpy as np
import pytest
import starfile
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QInputDialog

import tomoloop
from tomoloop.gui.state import TASK


@pytest.fixture
def picks(user, seen, save, model):
    user.add(
        save("TS_1_10.00Apx.mrc", seen.tomogram), save("TS_2.mrc", seen.tomogram[:30]), feature=None
    )
    user.workspace.results.import_model(model)
    user.workspace.results.predict(whole_project=True)
    user.finish()
    user.state.select(feature_name="particle")
    review = user.page("Review")
    review.tabs.setCurrentWidget(review.picks)
    user.press(review.picks.active)
    user.wait(lambda: len(user.workspace.scene.layer("picks").data))
    return review.picks


def test_picks_follow_their_settings_until_edited_and_export_with_the_edits(user, picks, tmp_path):
    layer = user.workspace.scene.layer("picks")
    count = len(layer.data)
    user.screenshot("picks")
    picks.form.set_values({"spacing": 400})
    user.wait(lambda: 0 < len(layer.data) < count)
    layer.selected_data = {0}
    layer.remove_selected()
    layer.mode = "add"
    user.drag((30, 70))
    edited = layer.data.copy()
    np.testing.assert_allclose(edited[-1], (24, 30, 70), atol=0.5)
    user.workspace.results.set_threshold(0.6)
    user.key(Qt.Key.Key_PageDown)
    user.key(Qt.Key.Key_PageUp)
    user.finish()
    assert np.array_equal(layer.data, edited)
    assert picks.summary.text() == f"{len(edited)} picks, edited"

    picks.export_form.set_values({"format": "relion5"})
    user.press("Export picks…", choosing=tmp_path / "picks")
    user.finish()
    first, second = sorted((tmp_path / "picks").iterdir())
    assert [set(starfile.read(file)["rlnTomoName"]) for file in (first, second)] == [
        {"TS_1"},
        {"TS_2"},
    ]
    user.press("Export picks…", choosing=tmp_path / "picks")
    assert "already exists. Choose another folder" in user.state.error
    user.state.act(lambda: None)
    (opened,) = user.viewer.open(first, plugin="tomoloop")
    np.testing.assert_allclose(opened.data, edited, atol=1e-5)
    assert tuple(opened.scale) == (10, 10, 10)
    user.press(picks.discard)
    user.wait(lambda: len(layer.data) and not np.array_equal(layer.data, edited))


def test_a_point_added_beside_a_filament_joins_it(user, picks):
    from tomoloop.io.picks import Picks
    from tomoloop.io.project import edited_picks

    picker, file = user.workspace.picker, edited_picks.path(*user.state.current(), "particle")
    points = np.array([[5, 5, x] for x in (10, 30)] + [[5, 90, 10]], float)
    edited_picks.write(file, Picks(points, np.array([1, 1, 2]), np.tile([0.0, 0, 1], (3, 1))))
    picker.change()
    user.workspace.scene.layer("picks").add((5, 6, 18))
    saved = edited_picks.read(file)
    assert (saved.points[:, 2].tolist(), saved.filaments.tolist()) == (
        [10, 18, 30, 10],
        [1, 1, 1, 2],
    )


def test_a_library_model_is_downloaded_run_fine_tuned_and_kept(user, hub, public_data, monkeypatch):
    references = public_data / "easymode"
    user.add(references / "input_10A.mrc", feature=None)
    page = user.page("Predict")
    user.press("List models")
    user.finish()
    user.qtbot.mouseClick(page.table.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(20, 55))
    user.press(page.use)
    assert user.state.jobs[TASK] or hub.served[-1] == "m/r_v1.h5"
    user.finish()
    assert page.table.item(2, 2).text() == "downloaded"
    user.screenshot("library")
    user.press(page.tomogram)
    user.finish()
    expected = tomoloop.read_volume(references / "batchnorm_10A_tta1.mrc").data
    np.testing.assert_allclose(
        np.asarray(user.workspace.results.overlays["ribosome"]), expected * 127, atol=0.51
    )

    user.key(Qt.Key.Key_W)
    user.drag((30, 30))
    user.key(Qt.Key.Key_Q)
    user.drag((30, 30))
    user.workspace.training.train(
        user.workspace.training.settings(
            {"epochs": 1, "steps_per_epoch": 2, "size": "32x32x32"}, "ribosome"
        )
    )
    user.finish()
    assert "A unet-membrain network" in user.log
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("mine", True))
    user.press(page.keep)
    user.finish()
    assert user.workspace.library.entries["mine"].status == "your own"
