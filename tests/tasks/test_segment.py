import io
import json
import pickle
import shutil

import mrcfile
import numpy as np
import pytest
from scipy import ndimage

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.events import Written


@pytest.fixture(scope="module")
def expected(model, unseen):
    return tomoloop.predict(Volume(unseen.tomogram, 10), model)["membrane"]


def membrane(values, model, size=10, **options):
    return tomoloop.predict(Volume(values, size), model, **options)["membrane"]


@pytest.mark.parametrize(("dtype", "scale"), [("int8", 127), ("uint16", 255), ("float32", 1)])
def test_files_hold_the_scaled_probability_on_the_inputs_grid(
    model, unseen, expected, save, dtype, scale
):
    source = save("TS 1.rec", unseen.tomogram, origin=(1, 2, 3))
    (path,) = tomoloop.segment(source, model, "out", features="membrane", format=dtype)
    assert path.name == "TS 1__membrane.mrc"
    assert mrcfile.validate(path, io.StringIO())
    with mrcfile.open(path) as mrc:
        assert (mrc.data.dtype, mrc.voxel_size.x, mrc.header.origin.item()) == (
            dtype,
            10,
            (3, 2, 1),
        )
        np.testing.assert_allclose(mrc.data, expected * scale, atol=0.501 if scale > 1 else 1e-6)


@pytest.mark.parametrize("tta", [1, 3])
def test_the_tile_size_does_not_show(model, unseen, tta):
    whole, tiled = (
        membrane(unseen.tomogram, model, tta=tta, tile=tile) for tile in (None, "20x50x35")
    )
    assert np.abs(whole - tiled).max() < 1e-3


def test_corrections_give_the_result_of_the_clean_file(model, unseen, expected):
    values = unseen.tomogram
    np.testing.assert_allclose(membrane(-values, model, invert=True), expected, atol=1e-4)
    np.testing.assert_allclose(
        membrane(values, model, None, override_header_apix=10), expected, atol=1e-4
    )
    np.testing.assert_allclose(
        membrane((values * 1000).astype(np.float16), model, 10.002), expected, atol=0.01
    )
    on_its_side = membrane(np.rot90(values, 1), model, rotate_x=True)
    np.testing.assert_allclose(on_its_side, np.rot90(expected, 1), atol=1e-4)


def test_another_voxel_size_is_resampled_without_a_shift(model, unseen, expected, dice):
    def finer(values):
        return ndimage.zoom(values, 1.5, order=3, grid_mode=True, mode="reflect")

    found = membrane(finer(unseen.tomogram), model, 10 / 1.5) > 0.5
    true = finer(expected) > 0.5
    assert dice(found, true) > 0.95
    assert all(
        dice(np.roll(found, by, axis), true) < dice(found, true)
        for axis in range(3)
        for by in (-1, 1)
    )


def test_oddities_are_reported(model, unseen, heard):
    values = np.rot90(unseen.tomogram).copy()
    values[5, 5, :3] = np.nan
    assert np.isfinite(membrane(values, model, on_event=heard)).all()
    assert "3 NaN or infinite voxels" in heard.text
    assert "--rotate-x" in heard.text


@pytest.mark.parametrize("shape", [(1, 50, 37), (3, 5, 7)])
def test_any_shape_is_padded_and_cropped(model, rng, shape):
    assert membrane(rng.normal(size=shape), model).shape == shape


@pytest.mark.parametrize(
    ("size", "message"), [(None, "has no voxel size"), (900, "probably wrong")]
)
def test_a_scale_is_never_guessed(model, unseen, size, message):
    with pytest.raises(TomoloopError, match=f"{message}.*--override-header-apix"):
        membrane(unseen.tomogram, model, size)


def test_a_batch_goes_on_past_a_bad_file_and_a_rerun_does_the_rest(
    model, unseen, save, tmp_path, heard
):
    first, _ = (save(f"in/TS_{n}.mrc", unseen.tomogram[:8]) for n in (1, 2))
    whole = first.read_bytes()
    first.write_bytes(whole[:5000])
    with pytest.raises(TomoloopError, match=r"TS_1\.mrc is cut short"):
        tomoloop.segment("in", model, "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "TS_2__membrane.mrc",
        "TS_2__particle.mrc",
    ]
    first.write_bytes(whole)
    tomoloop.segment("in", model, "out", on_event=heard)
    assert [written.skipped for written in heard.of(Written)] == [False, True]


def test_a_stale_result_is_neither_passed_off_as_new_nor_replaced(model, unseen, save):
    (path, _) = tomoloop.segment(save("TS_1.mrc", unseen.tomogram[:8]), model, "out")
    before = path.read_bytes()
    source = save("TS_1.mrc", unseen.tomogram[20:28])
    with pytest.raises(TomoloopError, match="--overwrite"):
        tomoloop.segment(source, model, "out")
    assert path.read_bytes() == before
    tomoloop.segment(source, model, "out", overwrite=True)
    assert path.read_bytes() != before


def test_clashes_are_refused_before_any_work(model, rng, save, tmp_path):
    for name in ("a/TS_1.mrc", "b/ts_1.rec", "a/TS_1__membrane.mrc"):
        save(name, rng.random((4, 4, 4)))
    with pytest.raises(TomoloopError, match="share a name"):
        tomoloop.segment(["a", "b"], model, "out")
    with pytest.raises(TomoloopError, match="both an input and an output"):
        tomoloop.segment("a", model, "a", overwrite=True)
    with pytest.raises(TomoloopError, match="Choose from: membrane, particle"):
        tomoloop.segment("b", model, "out", features="actin")
    assert not (tmp_path / "out").exists()


def test_a_weights_file_is_a_whole_model(model, unseen, expected, tmp_path):
    alone = shutil.copy(model / "model.safetensors", tmp_path / "renamed.safetensors")
    assert np.array_equal(membrane(unseen.tomogram, alone), expected)


def test_damaged_pickled_and_newer_models_are_refused(model, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    raw = (model / "model.safetensors").read_bytes()
    card = json.loads((model / "model.json").read_text())
    for weights, changes, message in [
        (pickle.dumps(Trap()), {}, "not a safetensors file"),
        (raw[:-100], {}, "damaged"),
        (raw[:-1] + bytes([raw[-1] ^ 1]), {}, "checksum"),
        (raw, {"format_version": 2}, "Upgrade tomoloop"),
        (raw, {"features": ["../up", "b"]}, "not a valid model card"),
        (raw, {"features": ["one"]}, "do not fit"),
    ]:
        (tmp_path / "m.safetensors").write_bytes(weights)
        (tmp_path / "m.json").write_text(json.dumps(card | changes))
        with pytest.raises(TomoloopError, match=message):
            membrane(np.ones((2, 2, 2)), "m.safetensors")
    assert not (tmp_path / "ran").exists()


def test_results_beside_their_tomograms_are_not_segmented_in_turn(model, unseen, save, tmp_path):
    save("in/TS_1.mrc", unseen.tomogram[:4])
    for feature in ("membrane", "particle"):
        tomoloop.segment("in", model, "in", features=feature)
    assert len(list((tmp_path / "in").iterdir())) == 3


def test_a_tomogram_that_was_edited_anywhere_is_segmented_again(model, unseen, save, heard):
    (before, _) = tomoloop.segment(save("TS.mrc", unseen.tomogram), model, "out")
    first, erased = np.array(tomoloop.read_volume(before).data), unseen.tomogram.copy()
    erased[13:22, :50] *= -1
    tomoloop.segment(save("TS.mrc", erased), model, "out", on_event=heard)
    assert (tomoloop.read_volume(before).data != first).any()


def test_an_unreadable_file_of_the_users_is_not_replaced(model, unseen, save, tmp_path):
    (theirs := tmp_path / "TS__membrane.mrc").write_bytes(b"precious")
    with pytest.raises(TomoloopError, match="already exists"):
        tomoloop.segment(save("TS.mrc", unseen.tomogram), model, tmp_path)
    assert theirs.read_bytes() == b"precious"
