"""Several CPU processes in place of several GPUs."""

import io
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

import tomoloop
from tomoloop import TomoloopError
from tomoloop.engine import parcels
from tomoloop.engine.devices import choose_device
from tomoloop.events import Epoch, Step, run
from tomoloop.io.runs import read_log
from tomoloop.settings import TrainSettings
from tomoloop.tasks.segment.train import segmentation_trainer

# An odd batch, so that the shares differ. SGD does not magnify rounding as Muon does.
SMALL = {"size": 16, "batch_size": 5, "steps_per_epoch": 4, "optimiser": "sgd", "title": "run"}


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    """bfloat16 would hide a small error. Helpers get their precision from the leader."""
    monkeypatch.setattr(
        "tomoloop.tasks.training.choose_device",
        lambda wanted: replace(choose_device(wanted), training_dtype=torch.float32),
    )
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])


def assert_alike(found, expected):
    torch.testing.assert_close(
        load_file(found.weights), load_file(expected.weights), atol=2e-4, rtol=1e-3
    )
    for one, other in zip(found.history, expected.history, strict=True):
        assert one.training["loss"] == pytest.approx(other.training["loss"], rel=1e-4)
        assert one.validation["loss"] == pytest.approx(other.validation["loss"], rel=1e-3)


def test_two_processes_match_one_even_across_a_kill(training_set, heard):
    options = {**SMALL, "epochs": 3, "validation": 0.3}
    alone = tomoloop.train(training_set, output="alone", gpu="cpu", **options)

    def kill_the_helper(event):
        heard(event)
        if isinstance(event, Step) and event.number == 6:
            (helper,) = (p for p in psutil.Process().children() if "helper" in str(p.cmdline()))
            helper.kill()

    with pytest.raises(TomoloopError, match=r"has stopped.*--resume"):
        tomoloop.train(training_set, gpu="cpu,cpu", on_event=kill_the_helper, **options)
    assert "in 2 processes" in heard.text
    resumed = tomoloop.train(title="run", resume=True, gpu=["cpu", "cpu"], on_event=heard)
    assert "Resuming after step 4" in heard.text
    assert_alike(resumed, alone)


def test_wedge_filling_is_shared_too(seen):
    options = {**SMALL, "batch_size": 4, "epochs": 1, "method": "iso", "tilt_range": "-60,60"}
    alone, shared = (
        tomoloop.train_denoiser(seen.even, seen.odd, output=gpu, gpu=gpu, **options)
        for gpu in ("cpu", "cpu,cpu")
    )
    assert_alike(shared, alone)


def test_helpers_follow_a_change_and_a_stop(training_set):
    def train(gpu):
        values = {**SMALL, "data": training_set, "output": gpu, "gpu": gpu, "minutes": 5}
        settings, stop = TrainSettings.parse(values | {"schedule": "constant"}), threading.Event()
        trainer = run(segmentation_trainer(settings), lambda event: None)

        def steer(event):
            if isinstance(event, Step) and event.number == 2:
                change = lambda task: setattr(task, "batch_size", 2)  # noqa: E731
                change(trainer.task)
                trainer.team.tell(change)
            if isinstance(event, Epoch):
                stop.set()

        return run(trainer.run(stop), steer)

    shared = train("cpu,cpu")
    assert not shared.completed
    assert_alike(shared, train("cpu"))


def test_torchrun_trains_one_run(training_set):
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    train = ["-m", "tomoloop", "train", "--data", training_set, "--epochs=2", "--gpu=cpu", *flags]
    output = subprocess.check_output(
        [sys.executable, "-m", *torchrun, f"--master-port={port}", *train],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        text=True,
    )
    assert output.count("in 2 processes") == output.count("The model is in") == 1
    alone = tomoloop.train(training_set, output="alone", epochs=2, gpu="cpu", **SMALL)
    losses = [
        [e.training["loss"] for e in read_log(f)]
        for f in (alone.folder.with_name("run"), alone.folder)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_a_batch_must_go_round(training_set):
    with pytest.raises(TomoloopError, match="--batch-size of at least 2"):
        tomoloop.train(training_set, title="run", gpu="cpu,cpu", batch_size=1)


def test_a_mapped_file_is_sent_by_name(save, rng):
    view = tomoloop.read_volume(save("big.mrc", rng.random((9, 99, 99), "f"))).data[::-2, 3:].T
    parcels.pack(view, packed := io.BytesIO())
    assert packed.tell() < 1000
    np.testing.assert_array_equal(parcels.unpack(io.BytesIO(packed.getvalue())), view)
