import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import tomoloop
from tomoloop import TomoloopError
from tomoloop.cli import main
from tomoloop.io.confusion import Confusion


def test_a_class_for_each_file_and_a_map_over_a_large_image(patch_model, textured, capsys):
    for kind in ("coarse", "fine"):
        Path("test", kind).mkdir(parents=True)
        for seed in range(5):
            Image.fromarray(textured(kind, 100 + seed)).save(f"test/{kind}/{seed}.png")
    large = np.hstack([textured("fine", 1, (100, 96)), textured("coarse", 2, (100, 150))])
    Image.fromarray(large).save("large.png")
    assert (
        main(
            f"patches predict --model {patch_model} --data test/*/* large.png --output out".split()
        )
        == 0
    )
    with Path("out/classes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["coarse"] * 5 + ["fine"] * 5
    assert float(rows[0]["p_coarse"]) + float(rows[0]["p_fine"]) == pytest.approx(1, abs=1e-4)
    classes = tifffile.imread("out/large__classes.tif")
    assert classes.shape == large.shape
    assert (classes[:, :76] == 2).mean() > 0.95 < (classes[:, 116:] == 1).mean()
    assert main(f"patches evaluate --model {patch_model} --data test --output out".split()) == 0
    assert "Accuracy 1.000" in capsys.readouterr().out
    assert Confusion.read(Path("out/confusion.csv")).counts.tolist() == [[5, 0], [0, 5]]
    assert Confusion.read(patch_model / "m.confusion.csv").accuracy == 1
    with pytest.raises(TomoloopError, match="already exists"):
        tomoloop.patches.predict("test/fine", patch_model, "out")


def test_the_tools_and_fine_tuning_serve_patches(patch_model):
    data = patch_model.parent / "data"
    assert tomoloop.patches.train(data, title="a", check=True).layers[-1][:3] == (
        "head",
        "Linear",
        "2",
    )
    assert (tomoloop.patches.train(data, title="a", preview=4) / "y_fine").is_dir()
    tuned = tomoloop.patches.train(
        data, title="a", weights=patch_model, freeze="always", epochs=1, steps_per_epoch=2
    )
    assert tuned.history[0].validation["accuracy"] == 1
    with pytest.raises(TomoloopError, match="a folder of patches for each class"):
        tomoloop.patches.train(data / "fine", title="b")


def test_confusion_by_hand():
    confusion = Confusion.of("aaab", "abbb")
    assert confusion.counts.tolist() == [[1, 2], [0, 1]]
    assert (confusion.accuracy, confusion.macro_f1) == (0.5, 0.5)
