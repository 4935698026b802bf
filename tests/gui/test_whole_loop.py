import numpy as np
from qtpy.QtCore import QPoint, QPointF, Qt
from skimage.morphology import skeletonize

import tomoloop
from tomoloop.gui.review import FALSE, HIT, MISSED
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import read_set

KEY = Qt.Key


def paint_slice(user, labels, z):
    """A box over the slice, and a dab of the brush every few voxels along each membrane."""
    user.viewer.dims.set_current_step(0, z)
    user.key(KEY.Key_W)
    user.drag((56, 56))
    user.key(KEY.Key_Q)
    dabs = []
    for point in np.argwhere(skeletonize(labels[z] == 1)):
        if all(np.abs(point - dab).max() >= 3 for dab in dabs):
            dabs.append(point)
            user.drag(point)


def test_from_an_unlabelled_tomogram_to_masks(user, seen, unseen, save, tmp_path, dice):
    files = [save("TS_1.mrc", seen.tomogram), save("TS_2.mrc", unseen.tomogram)]
    originals = [file.read_bytes() for file in files]
    workspace, hint = user.workspace, user.panel.hint
    assert hint.text().startswith("Add tomograms")
    user.add(*files)
    assert "slice box" in hint.text()

    user.page("Annotate").edge.setValue(112)
    paint_slice(user, seen.labels, 24)
    paint = workspace.scene.layer("annotations").data
    assert dice(paint[24] == 1, seen.labels[24] == 1) > 0.75
    assert hint.text().startswith("Press Train")
    user.screenshot("annotate")

    user.press(user.panel.go)
    train = user.panel.pages["Train"]
    train.advanced.set_values({"epochs": 5, "size": (16, 32, 32), "batch_size": 8})
    user.press(train.train)
    user.wait(lambda: workspace.results.overlays)
    user.press(train.pause)
    user.qtbot.wait(300)
    paused_at = workspace.training.step.number
    paint_slice(user, seen.labels, 32)
    assert workspace.training.step.number == paused_at
    user.wait(lambda: workspace.results.overlays["membrane"].covers(workspace.scene.plane()))
    user.press(train.pause)
    user.wait(lambda: len(workspace.training.epochs) >= 2)
    user.screenshot("train")
    user.finish()
    assert "new annotations have joined" in user.log
    assert train.validation.text() == "no validation"
    assert [len(plot.curves["training"].getData()[0]) for plot in train.plots] == [5, 5, 5]
    assert "s/epoch" in train.times.text()
    between_the_painted_slices = workspace.scene.layer("result", "membrane").data[26:31]
    assert dice(between_the_painted_slices >= 64, seen.labels[26:31] == 1) > 0.6

    annotate = user.page("Annotate")
    annotate.edge.setValue(32)
    user.key(KEY.Key_N)
    user.finish()
    proposed, name = workspace.boxes.proposed, user.state.entry.name
    assert workspace.scene.plane().start[0] == proposed.start[0]
    user.screenshot("suggestion")
    user.key(KEY.Key_G)
    user.finish()
    assert proposed.but(kind="background") in user.state.document.tomogram(name).boxes
    proposed = workspace.boxes.proposed
    predicted = workspace.results.predicted("membrane", proposed.region)
    before = workspace.scene.layer("annotations").data[proposed.region.index]
    user.key(KEY.Key_A)
    assert proposed in user.state.entry.boxes
    assert np.array_equal(
        workspace.scene.layer("annotations").data[proposed.region.index], predicted | before
    )

    user.page("Predict")
    user.press("Whole project")
    user.finish()
    workspace.importer.import_labels(
        [save("TS_2_truth.mrc", unseen.labels)], {"classes": "1=membrane"}, "reference"
    )
    review = user.page("Review")
    user.finish()
    user.finish()
    assert review.gallery.rowCount() == 2
    user.qtbot.mouseClick(review.gallery.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(70, 75))
    user.press(review.agreement)
    assert user.state.entry.name == "TS_2"
    counts = np.bincount(np.asarray(workspace.scene.layer("agreement").data).ravel())
    score = 2 * counts[HIT] / (2 * counts[HIT] + counts[FALSE] + counts[MISSED])
    assert f"Dice {score:.3f}" in review.scores[0].text()
    user.screenshot("review")

    review.tabs.setCurrentIndex(1)
    user.settle()
    curve = workspace.review.overviews["TS_2"].summaries["model_1"]["membrane"].score.plain
    on_curve = review.plot.getViewBox().mapViewToScene(
        QPointF(curve.recall[79], curve.precision[79])
    )
    user.qtbot.mouseClick(
        review.plot.viewport(), Qt.MouseButton.LeftButton, pos=review.plot.mapFromScene(on_curve)
    )
    assert abs(workspace.results.threshold - 0.8) < 0.03
    review.smallest.setValue(300)
    user.finish()
    shown = workspace.results.predicted(
        "membrane", workspace.scene.layer("annotations").data.bounds
    )
    user.press("Export masks…", choosing=tmp_path / "masks")
    user.finish()
    assert np.array_equal(
        tomoloop.read_volume(tmp_path / "masks" / "TS_2__membrane_mask.mrc").data, shown
    )
    user.press("3D surface")
    user.finish()
    assert user.viewer.dims.ndisplay == 3
    assert len(workspace.scene.layer("surface", "membrane").data[1]) > 1000
    user.screenshot("surface")

    user.page("Data")
    user.press("Export training set…", choosing=tmp_path / "from_viewer")
    user.finish()
    folder = user.state.project.folder
    sets = [
        read_set(path)
        for path in (tmp_path / "from_viewer", tomoloop.extract(project=folder, output="headless"))
    ]
    assert sets[0].metadata == sets[1].metadata
    assert all(
        np.array_equal(a.labels["membrane"], b.labels["membrane"])
        for a, b in zip(*(s.examples for s in sets), strict=True)
    )
    assert Project(folder).document == user.state.document
    assert [file.read_bytes() for file in files] == originals
