import numpy as np
import pytest
import tifffile
from PIL import Image


def test_nuclei_are_painted_learned_and_shown_beside_their_reference(user, stained, nuclei_model):
    tabs, (image, numbers, types) = user.open_dock("Nuclei"), stained(50)
    Image.fromarray(image).save("slide.png")
    tabs.setCurrentWidget(tabs.paint)
    user.press("Image…", choosing="slide.png")
    layer = user.viewer.layers["painted nuclei"]
    for number in range(1, numbers.max() + 1):
        tabs.paint.kind.setValue(types[numbers == number][0])
        layer.data_setitem(np.nonzero(numbers == number), layer.selected_label)
        tabs.paint.next.click()
    saved = tabs.paint.painter.folder / "types" / "slide.tif"
    user.wait(lambda: saved.exists() and (tifffile.imread(saved) == types).all())
    user.screenshot("nuclei_paint")

    tabs.setCurrentWidget(tabs.learn)
    tabs.learn.advanced.set_values({"epochs": 2, "steps_per_epoch": 5, "size": 32})
    user.press(tabs.learn.train)
    user.finish()
    assert len(tabs.learn.plots[0].curves["training"].getData()[0]) == 2
    user.screenshot("nuclei_train")

    tabs.setCurrentWidget(tabs.use)
    user.press("Open…", choosing=nuclei_model)
    user.press("Images…", choosing="slide.png")
    user.finish()
    layers = user.viewer.layers
    assert (layers["types"].data == layers["reference types"].data).mean() > 0.9
    assert tabs.use.table.rowCount() == layers["instances"].data.max()
    assert tabs.use.legend.item(1).text().startswith("brown: ")
    user.screenshot("nuclei")
    tabs.setCurrentWidget(tabs.paint)
    user.settle()
    assert not tabs.paint.next.isEnabled()


def test_patches_train_and_map(user, patch_model, textured):
    tabs = user.open_dock("Patches")
    user.press("…", choosing=patch_model.parent / "data")
    tabs.learn.advanced.set_values({"epochs": 2, "steps_per_epoch": 30})
    user.press(tabs.learn.train)
    user.finish()
    tabs.setCurrentWidget(tabs.use)
    Image.fromarray(np.hstack([textured(kind, 1, (128, 96)) for kind in ("coarse", "fine")])).save(
        "big.png"
    )
    user.press("Images…", choosing=["big.png", patch_model.parent / "data/fine/fine_1.png"])
    user.finish()
    assert user.viewer.layers["classes"].data[64, [10, -10]].tolist() == [1, 2]
    assert tabs.use.table.item(1, 1).text() == "fine"
    assert "accuracy 1.00" in tabs.use.caption.text()
    user.screenshot("patches")


def test_a_morphology_opens_in_3d_with_its_class_and_attention(user, neuron_table):
    pytest.importorskip("torch_geometric")
    tabs = user.open_dock("Neurons")
    tabs.learn.inputs.set_value("table", neuron_table)
    tabs.learn.advanced.set_values({"epochs": 2, "steps_per_epoch": 30, "batch_size": 8})
    user.press(tabs.learn.train)
    user.finish()
    assert len(tabs.learn.plots[1].curves["validation"].getData()[0]) == 2
    user.screenshot("neurons_train")
    tabs.setCurrentWidget(tabs.use)
    user.press("Morphology…", choosing=neuron_table.parent / "long_0.swc")
    user.finish()
    assert user.viewer.dims.ndisplay == 3
    assert "long_0.swc: long" in tabs.use.verdict.text()
    assert user.viewer.layers["attention"].features["attention"].sum() == pytest.approx(1, abs=1e-4)
    assert tabs.use.confusion.rowCount() == 2
    user.screenshot("neurons")
