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


def test_a_gpu_denoises_and_resamples_as_the_cpu_does(model, seen, unseen):
    denoiser = tomoloop.train_denoiser(
        seen.even, seen.odd, title="n", method="ddw", epochs=1
    ).weights
    volume = tomoloop.Volume(unseen.tomogram, 13)
    denoised = [tomoloop.denoise(volume, denoiser, str(gpu), gpu=gpu)[0] for gpu in (0, "cpu")]
    on_gpu, on_cpu = (tomoloop.read_volume(path).data for path in denoised)
    assert np.abs(on_gpu - on_cpu).max() < 0.05 * on_cpu.std()
    on_gpu, on_cpu = (tomoloop.predict(volume, model, gpu=gpu)["membrane"] for gpu in (0, "cpu"))
    assert np.abs(on_gpu - on_cpu).max() < 0.02


def test_a_gpu_runs_easymodes_networks_as_the_cpu_does(training_set, unseen):
    brief = {"arch": "lite", "size": 32, "epochs": 1, "steps_per_epoch": 20}
    model, volume = (
        tomoloop.train(training_set, title="e", **brief).weights,
        tomoloop.Volume(unseen.tomogram, 10),
    )
    on_gpu, on_cpu = (tomoloop.predict(volume, model, gpu=gpu)["membrane"] for gpu in (0, "cpu"))
    assert np.abs(on_gpu - on_cpu).max() < 0.02


def test_tiles_shrink_when_a_gpu_runs_out_of_memory(model, unseen, heard):
    volume = tomoloop.Volume(np.tile(unseen.tomogram, (4, 4, 4)), 10)
    expected = tomoloop.predict(volume, model, gpu=0)["membrane"]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e8 / torch.cuda.mem_get_info()[1])
    try:
        found = tomoloop.predict(volume, model, gpu=0, on_event=heard)["membrane"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory" in heard.text
    assert np.abs(found - expected).max() < 0.02


@pytest.mark.parametrize("gpu", ["0", "0,1"])
def test_gpus_train_as_the_cpu_does(training_set, gpu):
    if torch.cuda.device_count() <= int(gpu[-1]):
        pytest.skip("One GPU")
    # Noise comes from each device's own generator.
    options = {"arch": "small", "batch_size": 4, "epochs": 2, "steps_per_epoch": 5, "aug_noise": 0}
    runs = (
        tomoloop.train(training_set, title="m", output=g, gpu=g, **options) for g in (gpu, "cpu")
    )
    on_gpu, on_cpu = ([epoch.training["loss"] for epoch in run.history] for run in runs)
    assert on_gpu == pytest.approx(on_cpu, rel=0.05)
