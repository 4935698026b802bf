import json

import numpy as np
import pytest

import tomoloop
from tomoloop import TomoloopError


def sheet(first, last, value=1, dtype=np.uint8):
    values = np.zeros((20, 6, 6), dtype)
    values[first:last] = value
    return values


def test_known_scores_per_tomogram_and_pooled(save, tmp_path):
    save("p/TS_9__=a.mrc", sheet(5, 9, 100, np.int8) + sheet(15, 16, 3, np.int8))
    save("p/TS_90__=a.mrc", sheet(0, 2, 0.9, np.float32))
    save("l/TS_9_seg.mrc", sheet(4, 8))
    save("l/TS_90_seg.tif", sheet(0, 12, 255))
    evaluation = tomoloop.evaluate("p", "l", tolerance=1, output="out")
    rows = {row["tomogram"]: row for row in evaluation.rows()}
    assert (rows["TS_9"]["dice"], rows["TS_9"]["tolerant_dice"]) == (0.75, 1)
    assert (rows["TS_90"]["precision"], rows["TS_90"]["tolerant_recall"]) == (1, 0.25)
    assert evaluation.pooled["=a"].dice == pytest.approx(2 * 5 / (6 + 16))
    document = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    recall = dict(
        zip(document["thresholds"], document["pooled"][0]["plain"]["recall"], strict=True)
    )
    assert (recall[0.78], recall[0.79], recall[0.91]) == (5 / 16, 2 / 16, 0)
    assert ",'=a," in (tmp_path / "out" / "evaluation.csv").read_text()
    assert (tmp_path / "out" / "evaluation.png").read_bytes().startswith(b"\x89PNG")


def test_slabs_see_across_their_borders():
    prediction, labels = np.zeros((2, 20, 1024, 1024), bool)
    prediction[7], labels[8] = True, True  # The first slab ends between them.
    (row, _) = tomoloop.evaluate(prediction, labels, tolerance=1).rows()
    assert (row["dice"], row["tolerant_dice"]) == (0, 1)


def test_features_find_their_masks_or_their_values(save, heard):
    predictions = [
        save(f"raw__{f}.mrc", sheet(z, z + 4))
        for f, z in (("membrane", 0), ("actin", 8), ("other", 16))
    ]
    masks = [save("actin.tif", sheet(8, 12)), save("membranes.tif", sheet(0, 2))]
    for labels, options in (
        (masks, {}),
        (sheet(0, 2) + sheet(8, 12, 2), {"classes": "1=membrane,2=actin"}),
    ):
        pooled = tomoloop.evaluate(predictions, labels, on_event=heard, **options).pooled
        assert {f: score.dice for f, score in pooled.items()} == pytest.approx(
            {"membrane": 2 / 3, "actin": 1}
        )
    assert "Not scored, for lack of labels: other" in heard.text


def test_ignored_voxels_are_not_scored():
    assert (
        tomoloop.evaluate(sheet(0, 8), sheet(0, 4) + sheet(4, 8, 9), ignore_label=9)
        .pooled["feature"]
        .dice
        == 1
    )


def test_an_almost_empty_result_of_ours_is_not_taken_for_a_mask(save):
    faint = save("a__b.mrc", sheet(0, 4), stamp="0123")
    assert tomoloop.evaluate(faint, sheet(0, 4)).pooled["b"].dice == 0


@pytest.mark.parametrize("values", [sheet(0, 4, 37.5, np.float32), sheet(0, 4) + sheet(4, 8, 2)])
def test_what_is_no_probability_is_refused(values):
    with pytest.raises(TomoloopError, match="neither a mask nor probabilities"):
        tomoloop.evaluate(values, sheet(0, 4))


def test_every_prediction_must_have_the_shape_of_its_labels():
    with pytest.raises(TomoloopError, match="19x6x6"):
        tomoloop.evaluate({"a": sheet(0, 4), "b": sheet(0, 4)[1:]}, sheet(0, 4), classes="1=a,2=b")
