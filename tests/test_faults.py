"""Awkward inputs that once gave a wrong result, or cost a file, in one command or another."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.cli import main
from tomoloop.io.pictures import read_nuclei, read_picture
from tomoloop.io.tables import read_table
from tomoloop.tasks.patches.predict import PatchClassifier


def test_nuclei_replace_no_mask_of_the_users_and_remake_a_missing_one(nuclei_model, stained):
    image, numbers, _ = stained(20)
    tifffile.imwrite("s.tif", image)
    tifffile.imwrite("s__instances.tif", numbers)
    with pytest.raises(TomoloopError, match=r"s__instances\.tif already exists"):
        tomoloop.nuclei.predict("s.tif", nuclei_model, ".")
    np.testing.assert_array_equal(tifffile.imread("s__instances.tif"), numbers)
    _, types, _ = tomoloop.nuclei.predict("s.tif", nuclei_model, "out")
    types.unlink()
    tomoloop.nuclei.predict("s.tif", nuclei_model, "out")
    assert types.exists()


def test_curves_replace_only_their_own_files(model, capsys):
    log = Path(shutil.copytree(model, "run"), "training_log.csv")
    before = log.read_bytes()
    assert main(["curves", "run", "--output", "run/training_log"]) == 1
    assert log.read_bytes() == before
    assert main(["curves", "run", "--output", "."]) == main(["curves", "run"]) == 0
    assert Path("curves.png").exists()


@pytest.mark.parametrize("outlier", [1.001, np.inf, np.nan])
def test_one_pixel_does_not_rescale_a_colour_image(stained, outlier):
    image = stained(0)[0]
    floats = (image / 255).astype("f")
    floats[0, 0, 0] = outlier
    np.save("a.npy", floats)
    np.testing.assert_allclose(read_picture(Path("a.npy")).channels[1][0], image[..., 1], atol=0.01)


@pytest.mark.parametrize("value", [1, 2, 255, 65535])
def test_a_plain_mask_of_any_value_is_split_into_nuclei(value):
    mask = np.zeros((9, 9), np.uint16)
    mask[1:3, 1:3] = mask[5:8, 5:8] = value
    assert read_nuclei(Volume(mask), None, ())[0].max() == 2


def test_a_patch_keeps_its_class_through_offsets_scales_and_nan(patch_model, textured):
    clean = textured("fine", 99).astype("f")
    spoilt = clean + 1000
    spoilt[5, 5] = np.nan
    (table,) = tomoloop.patches.predict([clean, spoilt, clean * 1e-30], patch_model, "out")
    chances = read_table(table, ["p_fine"])[0]["p_fine"].astype(float)
    assert chances.min() > 0.8
    assert np.ptp(chances) < 0.02


def test_a_class_map_shrinks_its_batches(patch_model, textured, heard, monkeypatch):
    image, chances = textured("fine", 1, (100, 100)), PatchClassifier._chances
    (expected,) = tomoloop.patches.predict(image, patch_model, "plain")
    monkeypatch.setattr(
        PatchClassifier,
        "_chances",
        lambda self, x: torch.empty(2**60, dtype=torch.uint8) if len(x) > 8 else chances(self, x),
    )
    (found,) = tomoloop.patches.predict(image, patch_model, "short", on_event=heard)
    assert "batches of 8" in heard.text
    np.testing.assert_array_equal(tifffile.imread(found), tifffile.imread(expected))


def test_names_that_cannot_be_used_are_refused_by_their_source(patch_model, capsys):
    shutil.copytree(patch_model.parent / "data", "data")
    Path("data/fine").rename("data/_fine")
    with pytest.raises(TomoloopError, match="_fine cannot name a class"):
        tomoloop.patches.train("data", title="m")
    assert main(["add", str(patch_model), "--name", "../x"]) == 1
    assert "cannot call a model ../x" in capsys.readouterr().err


def test_masks_are_not_taken_for_faint_probabilities(seen):
    mask = seen.labels == 2
    for full in (2, 127, 255):
        scores = tomoloop.evaluate(Volume(mask * np.float32(full), name="a__b"), mask)
        assert scores.pooled["b"].dice == 1
    numbered = mask * (1 + (np.arange(mask.shape[2]) > 50)).astype(np.int8)
    with pytest.raises(TomoloopError, match="neither a mask nor probabilities"):
        tomoloop.pick("b", Volume(numbered, name="a__b"), "out")
    with pytest.raises(TomoloopError, match="holds NaN"):
        tomoloop.evaluate(np.where(mask, np.nan, 0), mask)


def test_evaluate_points_out_missing_and_mixed_predictions(seen, save, heard):
    for n in (1, 2, 3):
        save(f"labels/TS_{n}.mrc", seen.labels == 1)
    for n in (1, 2):
        save(f"found/TS_{n}__a.mrc", (seen.labels == 1) * np.int8(127), stamp=str(n) * 32)
    tomoloop.evaluate("found", "labels", on_event=heard)
    assert "from different models" in heard.text
    assert "without a prediction: 1, such as labels/TS_3.mrc" in heard.text


def test_a_flavour_must_show_the_same_specimen_the_same_way(seen, unseen, heard):
    options = {"classes": "1=a", "on_event": heard}
    for folder, sign in (("a", -1), ("b", 1)):
        tomoloop.extract(
            seen.tomogram, seen.labels, folder, flavour={"f": sign * seen.clean}, **options
        )
    first, second = (tomoloop.read_volume(min(Path(f, "x_f").iterdir())).data for f in "ab")
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert heard.text.count("is inverted") == 1
    assert "same specimen" not in heard.text
    noise = np.random.default_rng(0).normal(size=seen.clean.shape)
    tomoloop.extract(seen.tomogram, seen.labels, "c", flavour={"f": noise}, **options)
    assert "do not show the same specimen" in heard.text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda x: x * np.nan, "constant, or not finite"), (lambda x: x + 1e6, "around 1e.06")],
)
def test_a_set_with_nothing_to_see_is_refused(training_set, spoil, message):
    for box in Path(shutil.copytree(training_set, "set"), "x_main").iterdir():
        tomoloop.write_volume(box, Volume(spoil(np.array(tomoloop.read_volume(box).data))))
    with pytest.raises(TomoloopError, match=message):
        tomoloop.train("set", title="m", epochs=1)
