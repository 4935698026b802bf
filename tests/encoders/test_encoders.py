"""These download timm/resnet18.a1_in1k from the Hugging Face hub."""

import numpy as np
import pytest
import safetensors.numpy

import tomoloop
from tomoloop import TomoloopError, Volume
from tomoloop.io.models import read_model

pytest.importorskip("segmentation_models_pytorch")

BRIEF = {"title": "m", "epochs": 1, "steps_per_epoch": 2, "batch_size": 2}


@pytest.fixture
def offline(monkeypatch):
    def switch(on):
        monkeypatch.setenv("HF_HUB_OFFLINE", str(int(on)))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", on)

    return switch


def test_a_frozen_imagenet_encoder_learns_and_the_model_loads_offline(
    training_set, unseen, dice, offline, monkeypatch
):
    from huggingface_hub import hf_hub_download

    offline(False)
    published = safetensors.numpy.load_file(
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    )
    options = {"dimensions": "2.5d", "slices": 3, "freeze": "always", "lr_start": 3e-3}
    run = tomoloop.train(
        training_set, title="m", encoder="resnet18", epochs=1, batch_size=8, **options
    )
    saved = read_model(run.weights)[1]
    for name in ("conv1.weight", "layer4.1.bn2.running_var"):
        np.testing.assert_array_equal(saved[f"core.model.encoder.model.{name}"], published[name])

    offline(True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nowhere")
    found = tomoloop.predict(Volume(unseen.tomogram, 10), run.weights)["particle"]
    assert dice(found > 0.5, unseen.labels == 2) > 0.4
    with pytest.raises(TomoloopError, match="--no-pretrained"):
        tomoloop.train(training_set, encoder="resnet34", **BRIEF | {"title": "other"})


@pytest.mark.parametrize(
    ("encoder", "decoder"),
    [
        ("resnet18", "deeplabv3plus"),
        ("efficientnet_b0", "unet"),
        ("efficientnet_b0", "deeplabv3plus"),
    ],
)
def test_each_decoder_trains_and_predicts_on_each_family(encoder, decoder, training_set, unseen):
    options = BRIEF | {"encoder": encoder, "decoder": decoder, "pretrained": False}
    layers = tomoloop.train(training_set, check=True, **options).layers
    assert any("aspp" in name for name, *_ in layers) == (decoder != "unet")
    run = tomoloop.train(training_set, **options)
    tuned = tomoloop.train(training_set, weights=run.folder, **BRIEF | {"title": "tuned"})
    found = tomoloop.predict(Volume(unseen.tomogram[:3, :50, :70], 10), tuned.weights)["membrane"]
    assert found.shape == (3, 50, 70)
    assert np.isfinite(found).all()
