import shutil

import mrcfile
import numpy as np
import pytest
from qtpy.QtCore import Qt

import tomoloop
from tomoloop.gui import contributions
from tomoloop.gui.pages.import_dialogs import FlavourDialog, LabelsDialog


def test_the_reader_and_writer_keep_scale_origin_and_kind(user, seen, save, tmp_path):
    spiked = seen.tomogram.copy()
    spiked[24, 0, 0] = 1e9
    files = (
        save("a.rec", spiked, (20, 7, 7), origin=(1, 2, 3)),
        save("b.mrc", seen.labels.astype(np.float32), (20, 7, 7)),
    )
    image, labels = (user.viewer.open(file, plugin="tomoloop")[0] for file in files)
    assert (tuple(image.scale), str(image.units[0])) == ((20, 7, 7), "angstrom")
    assert image.contrast_limits[1] < 10
    labels.paint((1, 50, 50), 7)
    for layer in (image, labels):
        layer.save(str(tmp_path / f"{layer.name}_copy.mrc"), plugin="tomoloop")
        assert np.array_equal(mrcfile.read(tmp_path / f"{layer.name}_copy.mrc"), layer.data)
    copy = tomoloop.read_volume(tmp_path / "a_copy.mrc")
    assert (copy.voxel_size, copy.origin) == ((20, 7, 7), (1, 2, 3))
    assert np.array_equal(mrcfile.read(files[1]), seen.labels)


def test_public_volumes_open_as_the_right_kind_of_layer(user, public_data):
    for name, kind in {
        "cryoet/imod_crops/test_blob_detect.rec": "Image",
        "cryoet/imod_crops/test_blob_detect_mask.rec": "Labels",
        "cryoet/labels_only/pyto_synapse_labels.mrc": "Labels",
        "cryoet/microtubules/13pf_MT.tif": "Image",
        "formats/mrcfile/emd_3001.map.gz": "Image",
    }.items():
        assert type(user.viewer.open(public_data / name, plugin="tomoloop")[0]).__name__ == kind


def test_the_sample_layers_become_a_labelled_project(user, seen, monkeypatch):
    monkeypatch.setattr(contributions, "simulate_tomogram", lambda: seen)
    user.viewer.open_sample("tomoloop", "simulated")
    user.press("Use open layers")
    user.finish()
    assert user.state.document.feature_names == ["membrane", "particle", "filament"]
    assert user.state.entry.voxel_size == (10, 10, 10)
    assert np.array_equal(user.workspace.scene.layer("annotations").data, seen.labels)
    assert user.panel.hint.text().startswith("Press Train")


def test_labels_are_imported_through_the_dialog(user, seen, save):
    user.add(save("TS_1.mrc", seen.tomogram), feature=None)
    user.press("Labels…")
    dialog = user.panel.findChild(LabelsDialog)
    dialog.accept()
    assert "Choose the labels" in dialog.problem.text()
    user.press(dialog.source.files, choosing=save("mask.tif", (seen.labels == 1) * 255))
    user.qtbot.keyClicks(dialog.form.fields["feature"], "membrane")
    user.screenshot("labels_dialog")
    dialog.accept()
    user.finish()
    assert np.array_equal(user.workspace.scene.layer("annotations").data, seen.labels == 1)
    assert user.state.entry.boxes[0].size == seen.labels.shape


def test_flavours_voxel_size_contrast_and_smoothing(user, seen, save):
    user.add(
        save("TS_1.mrc", seen.tomogram, None), save("TS_2.mrc", seen.tomogram, None), feature=None
    )
    page, scene = user.page("Data"), user.workspace.scene
    user.qtbot.keyClicks(page.apix, "13,5")
    user.qtbot.keyClick(page.apix, Qt.Key.Key_Return)
    user.press("Set for all")
    assert [entry.apix for entry in user.state.document.tomograms] == [13.5, 13.5]
    assert tuple(scene.layer("annotations").scale) == (13.5,) * 3

    user.viewer.dims.set_current_step(0, 7)
    user.press("Flavour…")
    dialog = user.panel.findChild(FlavourDialog)
    user.press(dialog.source.folder, choosing=save("clean/TS_1_clean.mrc", seen.clean).parent)
    user.screenshot("flavour_dialog")
    dialog.accept()
    user.press(page.invert)
    layer = scene.layer("tomogram")
    assert np.array_equal(layer.data[7], seen.clean[7])
    assert (scene.plane().start[0], layer.colormap.name) == (7, "gray_r")

    page.flavour.activated.emit(0)
    page.smoothing.setValue(4)
    likeness = [
        np.corrcoef(shown[24].ravel(), seen.clean[24].ravel())[0, 1]
        for shown in (seen.tomogram, layer.data)
    ]
    assert likeness[1] > likeness[0]


def test_a_bad_file_is_named_in_the_dock_as_plain_text_and_the_rest_are_added(
    user, seen, save, tmp_path
):
    (tmp_path / "<b>bad.mrc").write_text("no")
    user.press("Add files…", choosing=[tmp_path / "<b>bad.mrc", save("good.mrc", seen.tomogram)])
    user.finish(errors=True)
    banner = user.panel.status.error
    assert banner.isVisible()
    assert "<b>bad.mrc is cut short" in banner.text()
    assert banner.textFormat() == Qt.TextFormat.PlainText
    assert [entry.name for entry in user.state.document.tomograms] == ["good"]


def test_a_project_with_a_missing_tomogram_opens_and_relinks(user, seen, save, tmp_path):
    user.add(save("old/TS_1.mrc", seen.tomogram), feature=None)
    folder = user.state.project.folder
    user.press("Open or new…", choosing=tmp_path / "another")
    assert len(user.viewer.layers) == 0
    shutil.move(tmp_path / "old", tmp_path / "new")
    user.press("Open or new…", choosing=folder)
    assert "TS_1.mrc is missing" in user.state.error
    user.press("Relink…", choosing=tmp_path / "new")
    assert not user.state.error
    assert user.workspace.scene.layer("tomogram").data.shape == seen.labels.shape


def test_a_tomogram_on_its_side_is_pointed_out_and_turned(user, seen, save):
    user.add(save("TS_1.mrc", np.rot90(seen.tomogram)), feature=None)
    assert "thin along y" in user.log
    user.press("Turn about x")
    user.finish()
    assert np.array_equal(user.workspace.scene.layer("tomogram").data, seen.tomogram)


def test_a_layer_is_not_written_over_the_file_that_it_maps(seen, save):
    path = save("a.mrc", seen.tomogram)
    ((data, options, _),) = contributions.get_reader(str(path))(str(path))
    with pytest.raises(tomoloop.TomoloopError, match="Choose another name"):
        contributions.write_layer(str(path), data, options)


def test_a_layer_that_could_not_be_added_stays_open(user, seen, save):
    user.add(save("TS_1.mrc", seen.tomogram), feature=None)
    user.workspace.scene.layer("tomogram").name = "shown"
    layer = user.viewer.add_image(seen.clean, name="TS_1", scale=(10,) * 3, units=("angstrom",) * 3)
    user.page("Data")
    user.press("Use open layers")
    user.finish(errors=True)
    assert "same name" in user.state.error
    assert layer in user.viewer.layers
