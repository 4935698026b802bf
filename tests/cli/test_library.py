import json
import shutil

import numpy as np
import pytest

import tomoloop
from tomoloop import TomoloopError
from tomoloop.cli import main
from tomoloop.tasks import tomogram


@pytest.fixture
def references(public_data):
    return public_data / "easymode"


def test_segmenting_by_name_downloads_once_and_then_works_offline(
    hub, references, monkeypatch, capsys, tmp_path
):
    measured, measure = [], tomogram.measure
    monkeypatch.setattr(tomogram, "measure", lambda slices: measured.append(1) or measure(slices))
    line = (
        f"segment ribosome membrane --format float32 --data {references / 'input_10A.mrc'} --output"
    )
    assert main([*line.split(), "out"]) == 0
    assert "the default, 2d, is an Ais model. Using 3d" in capsys.readouterr().out
    assert len(measured) == 1
    for feature, name in (("ribosome", "batchnorm"), ("membrane", "groupnorm")):
        found, expected = (
            tomoloop.read_volume(path).data
            for path in (f"out/input_10A__{feature}.mrc", references / f"{name}_10A_tta1.mrc")
        )
        np.testing.assert_allclose(found, expected, atol=2e-3)
    assert (tmp_path / "home/easymode/m/mem.h5").exists()
    assert sorted(hub.served) == ["m/mem.h5", "m/r.json", "m/r_v1.h5", "registry.json"]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert main([*line.split(), "again"]) == 0


def test_list_download_and_set(hub, capsys, tmp_path):
    for line in ("set --cache-directory models", "download ribosome", "list"):
        assert main(line.split()) == 0
    listing = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-7:-1]]
    assert listing == [
        "ddw_direct not downloaded",
        "iso_direct not downloaded",
        "membrane 3d not downloaded",
        "n2n_direct not downloaded",
        "nucleus 2D (Ais) only: cannot be run",
        "ribosome v1 downloaded",
    ]
    assert (tmp_path / "models/m/r_v1.h5").exists()
    for name, message in (("nucleus", "only as an Ais 2D model"), ("unicorn", "none of that name")):
        assert main(["download", name]) == 1
        assert message in capsys.readouterr().err


def test_easymodes_own_cache_is_reused(hub, references, tmp_path):
    (tmp_path / "home/easymode").mkdir(parents=True)
    (tmp_path / "home/easymode/settings.txt").write_text(
        json.dumps({"MODEL_DIRECTORY": str(tmp_path / "theirs")})
    )
    (tmp_path / "theirs/m").mkdir(parents=True)
    for name, body in hub.files.items():
        (tmp_path / "theirs" / name).write_bytes(body)
    assert list(tomoloop.predict(references / "input_10A.mrc", "ribosome")) == ["ribosome"]
    assert not hub.served


def test_a_failed_download_and_a_registry_that_points_outside(hub, references, tmp_path):
    del hub.files["m/mem.h5"]
    with pytest.raises(TomoloopError, match=r"Cannot download m/mem\.h5"):
        tomoloop.predict(references / "input_10A.mrc", "membrane")
    shutil.rmtree(tmp_path / "home")
    hub.files["registry.json"] = hub.files["registry.json"].replace(b"m/mem.h5", b"../mem.h5")
    with pytest.raises(TomoloopError, match="outside the cache"):
        tomoloop.predict(references / "input_10A.mrc", "membrane")


def test_own_models_go_by_name(model, unseen, capsys):
    assert main(["add", str(model), "--name", "mine"]) == 0
    assert main(["add", str(model), "--name", "mine"]) == 1
    assert main(["list"]) == 0
    assert "your own" in capsys.readouterr().out
    volume = tomoloop.Volume(unseen.tomogram[:8], 10)
    assert np.array_equal(
        tomoloop.predict(volume, features="mine")["particle"],
        tomoloop.predict(volume, model)["particle"],
    )
