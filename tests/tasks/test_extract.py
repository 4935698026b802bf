import json

import mrcfile
import numpy as np
import pytest

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.io.training_sets import read_set

SHAPE = (40, 60, 80)
CENTRE = (20, 24, 50)


@pytest.fixture
def ball():
    return np.linalg.norm(np.indices(SHAPE).T - CENTRE, axis=-1).T <= 8


@pytest.fixture
def tomogram(ball, rng):
    return (rng.normal(500, 10, SHAPE) - 200 * ball).astype(np.float32)


def boxes(folder):
    return read_set(folder).examples


def test_the_layout_is_easymodes_and_covers_the_empty_space(tomogram, ball, save):
    folder = tomoloop.extract(
        save("TS_1.mrc", tomogram), save("m.tif", ball), "set", feature="ball", size="20x30x40"
    )
    metadata = json.loads((folder / "metadata.json").read_text())
    assert (metadata["apix"], metadata["normalization"], metadata["features"]) == (
        10,
        "global_mad",
        ["ball"],
    )
    image, labels = np.full(SHAPE, np.nan), np.full(SHAPE, 9)
    for name, place in metadata["boxes"].items():
        index = tuple(map(slice, place["start"], place["stop"]))
        image[index], labels[index] = (
            mrcfile.read(folder / kind / f"{name}.mrc") for kind in ("x_main", "y")
        )
    assert np.array_equal(labels, ball)
    # One normalisation for all boxes, so they are one linear function of the tomogram.
    assert np.corrcoef(image.ravel(), tomogram.ravel())[0, 1] > 0.999999
    assert image[~ball].std() == pytest.approx(1, abs=0.1)


def test_resampled_boxes_are_centred_and_z_has_its_own_scale(tomogram, ball, tmp_path):
    (tmp_path / "at.csv").write_text("z,y,x\n{},{},{}".format(*CENTRE))
    folder = tomoloop.extract(
        Volume(tomogram, (20, 5, 5)),
        ball,
        "set",
        feature="a",
        apix=10,
        boxes="at.csv",
        size="48x16x16",
    )
    (box,) = boxes(folder)
    inside = np.argwhere(box.labels["a"][...] == 1)
    np.testing.assert_allclose(inside.mean(0), (24, 8, 8), atol=0.6)
    np.testing.assert_allclose(np.ptp(inside, axis=0) + 1, (31, 8, 8), atol=1.5)
    np.testing.assert_allclose(np.argwhere(box.image[...] < -8).mean(0), inside.mean(0), atol=0.2)


def test_what_lies_outside_is_ignored(tomogram, ball, tmp_path):
    (tmp_path / "at.csv").write_text("z,y,x\n2,24,50")
    (box,) = boxes(
        tomoloop.extract(tomogram, ball, "set", feature="a", boxes="at.csv", size="32x32x32")
    )
    assert (box.labels["a"][:14] == 2).all()
    assert np.array_equal(box.labels["a"][14:], ball[:18, 8:40, 34:66])


def test_centres_in_other_pixels_are_refused(tomogram, ball, tmp_path):
    (tmp_path / "at.csv").write_text("z,y,x\n80,96,200\n10,10,10\n90,90,90")
    with pytest.raises(TomoloopError, match=r"2 of the 3 box centres lie outside.*--boxes-apix"):
        tomoloop.extract(tomogram, ball, "set", feature="a", boxes="at.csv")
    assert list(tmp_path.iterdir()) == [tmp_path / "at.csv"]


def test_overlapping_masks_and_flavours(tomogram, ball, save):
    masks = [save("TS_1_ball.mrc", ball), save("TS_1_half.mrc", np.indices(SHAPE)[0] < 20)]
    flavour = f"denoised={save('TS_1_dn.mrc', tomogram * 3 + 7, None)}"
    folder = tomoloop.extract(
        save("TS_1.mrc", tomogram), masks, "set", feature="half,ball", flavour=flavour, size=SHAPE
    )
    assert sorted(path.name for path in folder.iterdir()) == [
        "metadata.json",
        "x_denoised",
        "x_main",
        "y_ball",
        "y_half",
    ]
    (box,) = boxes(folder)
    assert np.array_equal(box.labels["ball"][...], ball)
    assert box.labels["half"][...].mean() == 0.5
    np.testing.assert_allclose(box.images["denoised"][...], box.image[...], atol=1e-3)


def test_one_annotated_slice_survives_shrinking(tomogram, ball):
    labels = np.full(SHAPE, 9, np.uint8)
    labels[20] = ball[20]
    (box,) = boxes(
        tomoloop.extract(Volume(tomogram, 10), labels, "set", feature="a", ignore_label=9, apix=30)
    )
    assert 1 <= (box.labels["a"][...] == 1).any(axis=(1, 2)).sum() <= 2


def test_a_limit_keeps_both_features_and_empty_space(tomogram, ball):
    found = boxes(
        tomoloop.extract(tomogram, ball, "set", feature="a", size="10x10x10", max_boxes=8)
    )
    assert len(found) == 8
    assert 4 <= sum(box.labels["a"][...].any() for box in found) < 8


def test_turning_moves_tomogram_labels_and_centres_together(tomogram, ball, tmp_path):
    (tmp_path / "at.csv").write_text("z,y,x\n{},{},{}".format(*CENTRE))
    (box,) = boxes(
        tomoloop.extract(
            tomogram, ball, "set", feature="a", boxes="at.csv", size="21x21x21", rotate_x=True
        )
    )
    assert np.array_equal(box.labels["a"][...], box.image[...] < -8)
    assert np.argwhere(box.labels["a"][...]).mean(0).tolist() == [10, 10, 10]


def test_refusals_come_before_anything_is_lost(tomogram, ball, tmp_path):
    tomoloop.extract(tomogram, ball, "set", feature="a")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis.tex").touch()
    for change, message in [
        ({}, "already exists"),
        ({"output": "papers", "overwrite": True}, "more than a training set"),
        ({"overwrite": True, "labels": ball[1:]}, "39x60x80 but .* is 40x60x80"),
        ({"overwrite": True, "apix": 10}, "--override-header-apix"),
        ({"overwrite": True, "data": np.ones(SHAPE)}, "constant"),
        ({"overwrite": True, "feature": [], "classes": "4=a"}, "No box holds any a"),
    ]:
        with pytest.raises(TomoloopError, match=message):
            tomoloop.extract(
                **{"data": tomogram, "labels": ball, "output": "set", "feature": "a"} | change
            )
    assert len(boxes(tmp_path / "set")) == 1
    assert (
        len(
            boxes(
                tomoloop.extract(
                    tomogram, ball, "set", feature="a", size="20x60x80", overwrite=True
                )
            )
        )
        == 2
    )


@pytest.mark.parametrize("apix", [20, 40])
def test_thin_labels_survive_shrinking_and_thick_ones_keep_their_volume(tomogram, ball, apix):
    sheet, line = np.zeros((2, *SHAPE), bool)
    sheet[:, 31], line[13, 50] = True, True
    masks = [
        Volume(mask, name=name) for name, mask in (("sheet", sheet), ("line", line), ("ball", ball))
    ]
    (box,) = boxes(
        tomoloop.extract(Volume(tomogram, 10), masks, "set", feature="sheet,line,ball", apix=apix)
    )
    assert set(box.labels["sheet"][...].sum(axis=1).ravel()) <= {1, 2}
    assert box.labels["line"][...].any(axis=(0, 1)).all()
    assert box.labels["ball"][...].sum() * (apix / 10) ** 3 == pytest.approx(ball.sum(), rel=0.15)


def test_a_mask_of_another_feature_or_tomogram_never_stands_in(tomogram, ball, save):
    data = [save(f"TS_{n}.mrc", tomogram) for n in (1, 2)]
    masks = [save(f"{name}.mrc", ball) for name in ("TS_1_ribosome", "TS_2_membrane")]
    for tomograms in (data, data[0]):
        with pytest.raises(TomoloopError, match=r"TS_1\.mrc has no membrane labels"):
            tomoloop.extract(tomograms, masks, "set", feature="membrane")


def test_arrays_pair_by_position(tomogram, ball, save):
    data = [save(f"TS_{n}.mrc", tomogram) for n in (2, 1)]
    found = boxes(tomoloop.extract(data, [ball, ball & False], "set", feature="a", size=SHAPE))
    assert {box.place.source: box.labels["a"][...].any() for box in found} == {
        "TS_2": True,
        "TS_1": False,
    }
