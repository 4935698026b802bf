"""Odd and bad input, in each panel that takes it."""

import gzip
import pickle
import shutil
from pathlib import Path

import mrcfile
import numpy as np
import pytest
import tifffile
from PIL import Image
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QApplication, QFileDialog, QInputDialog, QPushButton

from tomoloop.gui.display import smoothed
from tomoloop.io.project.folder import Project

TINY = {"batch_size": 2, "steps_per_epoch": 2, "epochs": 1}


def refused(user, words):
    user.finish(errors=True)
    assert words in user.state.error
    assert not user.state.error.startswith("Unexpected")
    assert user.panel.status.error.isVisible()


def test_odd_files_look_like_the_clean_one(user, seen, save):
    values = seen.tomogram[20:29]
    spoiled = values.copy()
    spoiled[:, 0, :3] = np.nan, np.inf, -np.inf
    clean = save("clean.mrc", values)
    Path("pâte à 1.MRC.gz").write_bytes(gzip.compress(clean.read_bytes()))
    mrcfile.write("big.rec", values.astype(">f4"), voxel_size=10)
    mrcfile.write("half.map", values.astype(np.float16), voxel_size=10)
    tifffile.imwrite("no_size.TIF", values)
    odd = [
        *map(Path, ("pâte à 1.MRC.gz", "big.rec", "half.map", "no_size.TIF")),
        save("tiny.mrc", values * 1e-12),
        save("huge.mrc", values * 1e20),
        save("offset.mrc", values + 1e4),
        save("spoiled.mrc", spoiled),
        save("one_slice.mrc", values[4:5]),
    ]
    user.add(clean, *odd)
    pictures = {}
    for _ in user.state.document.tomograms:
        pictures[user.state.entry.name] = user.viewer.export_figure(flash=False)[..., 0] / 255
        user.key(Qt.Key.Key_PageDown)
    assert len(pictures) == 10
    assert pictures["clean"].std() > 0.1
    for name, picture in pictures.items():
        assert np.abs(picture - pictures["clean"]).mean() < 0.01, name
    np.testing.assert_allclose(smoothed(spoiled, 1)[4], smoothed(values, 1)[4], atol=1)


def test_an_ome_zarr_is_added_as_a_folder(user, seen):
    pytest.importorskip("tomoloop.io.ome_zarr")
    group = pytest.importorskip("zarr").open_group("TS_1.zarr", mode="w", zarr_format=2)
    group["0"] = seen.tomogram
    axes = [{"name": name, "type": "space", "unit": "angstrom"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [10] * 3}]}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
    user.press("Add folder…", choosing="TS_1.zarr")
    user.finish()
    assert (user.state.entry.name, user.state.entry.voxel_size) == ("TS_1", (10, 10, 10))
    assert np.array_equal(user.workspace.scene.layer("tomogram").data[24], seen.tomogram[24])


def test_training_says_what_is_lacking_before_it_starts(user, seen, save):
    user.add(save("flat.mrc", np.ones((16, 40, 40), np.float32)), save("TS_1.mrc", seen.tomogram))
    train = user.page("Train").train
    user.press(train)
    refused(user, "Nothing is annotated")
    user.drag((20, 20))
    user.press(train)
    refused(user, "is constant")
    user.key(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    user.key(Qt.Key.Key_PageDown)
    user.drag((50, 50))
    user.press(train)
    refused(user, "No box holds any membrane")
    assert user.workspace.results.run is None


def test_names_never_lead_out_of_the_project(user, seen, save, model, monkeypatch, tmp_path):
    user.add(save("TS_1.mrc", seen.tomogram), feature="../../out")
    refused(user, "cannot be empty, hold")
    user.state.act(user.workspace.importer.add_flavour, "../../out", [tmp_path / "TS_1.mrc"])
    refused(user, "cannot be empty, hold")
    user.page("Predict")
    user.press("Import…", choosing=model / "model.safetensors")
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("../../out", True))
    user.press("Keep mine…")
    refused(user, "cannot be empty, hold")
    for name in ("Train", "Denoise", "Nuclei", "Patches", "Neurons"):
        page = user.open_dock(name)
        page = getattr(page, "learn", page)
        page.advanced.set_values({"title": "../../out"})
        user.press(page.train)
        refused(user, "cannot be empty, hold")
    assert not list(tmp_path.rglob("out*"))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_damaged_and_pickled_models_are_refused(user, seen, save, model, stained):
    user.add(save("TS_1.mrc", seen.tomogram), feature=None)
    Image.fromarray(stained(0)[0]).save("slide.png")
    Path("cell.swc").write_text("1 1 0 0 0 1 -1\n2 3 1 0 0 1 1\n3 3 2 1 0 1 2\n")
    weights = Path(shutil.copytree(model, "bad")) / "model.safetensors"
    weights.write_bytes(pickle.dumps(Trap()))
    for name in ("Predict", "Denoise"):
        page = user.page(name)
        if name == "Denoise":
            page.setCurrentWidget(page.review)
        user.press("Import…", choosing=weights)
        refused(user, "model.safetensors")

    shutil.copytree("bad", user.state.project.run_folder("bad"))
    for name in ("Data", "Annotate", "Train", "Review", "Predict"):
        user.page(name)
    user.press("This tomogram")
    refused(user, "model.safetensors")

    for name, button, file in (
        ("Nuclei", "Images…", "slide.png"),
        ("Patches", "Images…", "slide.png"),
        ("Neurons", "Morphology…", "cell.swc"),
    ):
        tabs = user.open_dock(name)
        tabs.setCurrentWidget(tabs.use)
        user.press("Open…", choosing="bad")
        user.press(button, choosing=file)
        refused(user, "model.safetensors")
    assert not Path("sprung").exists()

    Path("bad/model.confusion.csv").mkdir()
    user.state.touch()
    refused(user, "model.confusion.csv")
    with user.qtbot.assertNotEmitted(user.state.changed, wait=50):
        pass


def test_old_results_never_stand_in_for_a_job_that_failed(
    user, nuclei_model, patch_model, stained, textured
):
    Image.fromarray(stained(0)[0]).save("slide.png")
    Image.fromarray(textured("fine", 0)).save("patch.png")
    Path("cut.png").write_bytes(Path("slide.png").read_bytes()[:200])
    for name, model, file in (
        ("Nuclei", nuclei_model, "slide.png"),
        ("Patches", patch_model, "patch.png"),
    ):
        tabs = user.open_dock(name)
        tabs.setCurrentWidget(tabs.use)
        user.press("Open…", choosing=shutil.copytree(model, name))
        user.press("Images…", choosing=["cut.png", file])
        refused(user, "cut.png")
        assert tabs.use.table.rowCount()
        assert user.viewer.layers
        user.press("Images…", choosing="cut.png")
        refused(user, "cut.png")
        assert tabs.use.table.rowCount() == len(user.viewer.layers) == 0


def test_a_job_may_end_after_its_dock_is_gone(user, patch_model, monkeypatch):
    tabs = user.open_dock("Patches")
    tabs.use.control.import_run(Path(shutil.copytree(patch_model, "model")))
    patch = str(patch_model.parent / "data/fine/fine_1.png")
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([patch], ""))
    tabs.use.findChildren(QPushButton)[-1].click()
    assert user.state.jobs.busy
    tabs.deleteLater()
    QApplication.sendPostedEvents(tabs, QEvent.Type.DeferredDelete)
    user.finish()
    assert list(Path("model/predicted").glob("*.csv"))


def test_bad_halves_and_refused_runs_leave_the_flavours_alone(
    user, seen, unseen, save, monkeypatch
):
    even, odd = (save(f"TS_1_{half}.mrc", getattr(seen, half)) for half in ("even", "odd"))
    for other, words in ((even, "both"), (save("other/TS_1_odd.mrc", unseen.odd), "TS_1_odd")):
        user.add_halves(even, other)
        refused(user, words)
        assert user.state.entry is None
    user.add_halves(even, odd)
    user.finish()
    page, denoising = user.page("Denoise").learn, user.workspace.denoising
    page.advanced.set_values(TINY | {"title": "a"})
    user.press(page.train)
    user.finish()
    user.state.act(denoising.resume, "a", {"gpu": "97"})
    refused(user, "97")
    assert "a" in user.state.entry.flavours

    folder = Path(shutil.copytree(denoising.folders()[0], "copy"))
    for suffix in (".json", ".safetensors"):
        (folder / f"a{suffix}").rename(folder / f"<b>a .{suffix}")
    user.state.act(denoising.import_model, folder / "<b>a ..safetensors")
    denoising.denoise()
    user.finish()
    assert "_b_a__" in Project(user.state.project.folder).document.tomograms[0].flavours


def test_imported_layers_land_on_their_voxels_or_are_refused(user, seen, save):
    user.add(save("TS_1.mrc", seen.tomogram), feature=None)
    where = {"scale": (10,) * 3, "units": ("angstrom",) * 3}
    layer = user.viewer.add_labels(seen.labels, translate=(0, 50, 0), **where)
    importer = user.workspace.importer
    for words in ("does not lie on", "1, 2, 3"):
        user.state.act(importer.import_layer, layer, {"feature": "a"}, "paint")
        refused(user, words)
        layer.translate = (0, 0, 0)
    user.state.act(importer.import_layer, layer, {"classes": "2=a"}, "paint")
    user.finish()
    assert np.array_equal(user.workspace.scene.layer("annotations").data, seen.labels == 2)
