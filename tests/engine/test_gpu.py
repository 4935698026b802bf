import numpy as np
import pytest
import torch

import tomoloop

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="No CUDA device"),
]


def test_a_gpu_predicts_what_the_cpu_does(model, unseen):
    volume = tomoloop.Volume(unseen.tomogram, 10)
    on_gpu, on_cpu = (
        tomoloop.predict(volume, model, gpu=gpu, tta=2)["membrane"] for gpu in (0, "cpu")
    )
    assert np.abs(on_gpu - on_cpu).max() < 0.02


def test_training_on_a_gpu_learns_with_the_large_network(training_set, heard):
    finished = tomoloop.train(training_set, title="gpu", epochs=3, on_event=heard)
    assert "A large network" in heard.text
    assert "Training on CUDA" in heard.text
    assert finished.history[-1].training["recall"] > 0.7
