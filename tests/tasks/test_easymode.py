import io
import json
import shutil
import tarfile

import numpy as np
import pytest
import torch

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.cli import main
from tomoloop.io.models import read_model
from tomoloop.io.training_sets import read_set
from tomoloop.networks.layers import for_prediction
from tomoloop.networks.plan import EASYMODE_NETWORKS
from tomoloop.networks.residual import GroupNorm, ResidualUNet
from tomoloop.settings import TrainSettings
from tomoloop.settings.networks import ResidualSpec
from tomoloop.tasks.model import restore


@pytest.fixture
def references(public_data):
    return public_data / "easymode"


@pytest.fixture
def single_set(seen):
    return tomoloop.extract(
        Volume(seen.tomogram, 10), seen.labels, "training_data", classes="1=actin", size="48x56x56"
    )


@pytest.mark.parametrize(
    "name", ["groupnorm", "groupnorm_lite", "groupnorm_small", "batchnorm", "n2n_direct"]
)
def test_bare_networks_match_keras(references, name):
    card, arrays = read_model(references / f"{name}.h5")
    network = restore(card, arrays).eval()
    tile = torch.from_numpy(np.load(references / "tile.npy"))[None, None]
    with torch.no_grad():
        fast = for_prediction(network).to(memory_format=torch.channels_last_3d)(tile)
    for output in (network(tile).detach(), fast):
        output = output if card.task == "denoise" else output.sigmoid()
        np.testing.assert_allclose(
            output[0, 0], np.load(references / f"{name}_tile.npy"), atol=1e-4
        )


@pytest.mark.parametrize(
    ("name", "tta"), [("groupnorm", 1), ("groupnorm", 4), ("groupnorm_small", 1), ("batchnorm", 1)]
)
def test_the_pipeline_matches_easymode(references, name, tta):
    found = tomoloop.predict(references / "input_10A.mrc", references / f"{name}.h5", tta=tta)[name]
    np.testing.assert_allclose(
        found, tomoloop.read_volume(references / f"{name}_10A_tta{tta}.mrc").data, atol=2e-3
    )


@pytest.mark.parametrize(("name", "size"), [("groupnorm", "13A"), ("groupnorm_lite", "10A")])
def test_the_pipeline_matches_easymode_where_it_resamples(references, name, size):
    found = tomoloop.predict(references / f"input_{size}.mrc", references / f"{name}.h5")[name]
    expected = tomoloop.read_volume(references / f"{name}_{size}_tta1.mrc").data
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99


def test_the_default_network_has_easymodes_size():
    with torch.device("meta"):
        network = ResidualUNet(EASYMODE_NETWORKS[TrainSettings(title="a", arch="current").arch])
    assert sum(parameter.numel() for parameter in network.parameters()) == 128_897_505


def test_group_norm_stays_accurate_on_large_tiles():
    x = (torch.randn(1, 8, 64, 192, 192) + 5).contiguous(memory_format=torch.channels_last_3d)
    expected = torch.nn.functional.group_norm(x.double(), 4)
    with torch.no_grad():
        torch.testing.assert_close(GroupNorm(4, 8)(x).double(), expected, atol=1e-4, rtol=0)


def test_what_is_no_segmentation_model_is_refused(references, tmp_path):
    shutil.copy(references / "groupnorm.h5", tmp_path / "alone.h5")
    (tmp_path / "cut.h5").write_bytes((references / "groupnorm.h5").read_bytes()[:90_000])
    (tmp_path / "cut.json").write_text("{}")
    for model, message in [
        (references / "n2n_direct.h5", "is a denoiser"),
        ("alone.h5", "no card"),
        ("cut.h5", "damaged"),
        ("a.scnm", "Ais 2D"),
    ]:
        with pytest.raises(TomoloopError, match=message):
            tomoloop.predict(references / "input_10A.mrc", model)


@pytest.mark.parametrize("name", ["groupnorm_small", "batchnorm"])
def test_fine_tuning_starts_from_the_h5_and_learns(references, single_set, name):
    options = {
        "weights": references / f"{name}.h5",
        "size": "32x32x32",
        "epochs": 3,
        "steps_per_epoch": 12,
        "lr_start": 5e-3,
    }
    tuned = tomoloop.train(single_set, title="tuned", **options)
    assert tuned.history[-1].training["loss"] < 0.85 * tuned.history[0].training["loss"]
    (card, after), before = read_model(tuned.weights), read_model(options["weights"])[1]
    kernel = "encoders.1.first.conv.weight"
    assert np.corrcoef(after[kernel].ravel(), before[kernel].ravel())[0, 1] > 0.7
    assert (card.features, card.normalization) == (["actin"], "global_mad")


def test_easymodes_command_lines_work(single_set, seen, save, tmp_path):
    shutil.copytree(single_set, "additional_samples")
    save("tomograms/TS_1.mrc", seen.tomogram[:20, :40, :40])
    brief = "--epochs 1 --steps-per-epoch 2 --size 8x16x16"
    for line in (
        f"train --data training_data/ --title actin --apix 13.48 "
        f"--cache --bce 1.0 --dice 0.0 --xla {brief}",
        f"train --title actin_v2 --data training_data/ additional_samples/ "
        f"--weights actin/actin.h5 {brief}",
        "segment --model actin/actin.h5 --data tomograms/ --output segmented --tta 4",
        f"train --data training_data/ --title lite --arch lite --batch_size 1 "
        f"--lr_start 5e-3 --lr_end 5e-4 --normalization local {brief}",
        "segment --model lite --data tomograms/ --output lite_out --tile 32x64x64 --overlap 8",
    ):
        assert main(line.split()) == 0, line
    assert (tmp_path / "segmented" / "TS_1__actin.mrc").exists()
    card = read_model(tmp_path / "lite")[0]
    assert (card.network, card.normalization) == (
        ResidualSpec(widths=(32, 64, 128, 256), norm="group"),
        "local",
    )
    assert json.loads((tmp_path / "actin_v2" / "actin_v2.json").read_text())["apix"] == 13.48


@pytest.mark.parametrize(("name", "inside"), [("set.tar", "."), ("set.scnt", "enclosing")])
def test_archives_hold_the_same_set(single_set, tmp_path, name, inside):
    with tarfile.open(name, "w") as tar:
        tar.add(single_set, inside)
    packed, plain = read_set(tmp_path / name), read_set(single_set)
    assert packed.metadata == plain.metadata
    assert all(
        np.array_equal(a.image, b.image)
        for a, b in zip(packed.examples, plain.examples, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../up.mrc", tarfile.REGTYPE), ("{}/up.mrc", tarfile.REGTYPE), ("y", tarfile.SYMTYPE)],
)
def test_archives_that_reach_outside_are_refused(tmp_path, name, kind):
    member = tarfile.TarInfo(name.format(tmp_path))
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open("bad.tar", "w") as tar:
        tar.addfile(member, io.BytesIO())
    with pytest.raises(TomoloopError, match="link or lies outside"):
        read_set(tmp_path / "bad.tar")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.tar"]
