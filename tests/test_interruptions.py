"""Commands that are killed, or run out of room. TOMOLOOP_KILLS says how often each is killed."""

import gc
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import tomoloop
from tomoloop.cli import main
from tomoloop.io.models import read_model
from tomoloop.io.runs import RunFolder, read_log

resource = pytest.importorskip("resource")

KILLS = int(os.environ.get("TOMOLOOP_KILLS", 4))
JOBS = "segment.extract", "segment.train", "segment.predict", "denoise.predict", "pick"
COMMANDS = {
    "extract": "extract --data in --labels labels --classes 1=membrane --size 24x28x28 --overwrite",
    # Short epochs, so that much of the time goes to saving.
    "train": "train --data {set} --title run --size 16 --batch-size 2 --epochs 12 "
    "--steps-per-epoch 1 --checkpoint-every 2",
    "segment": "segment --model {model} --data in",
    "denoise": "denoise --model {denoiser} --data in",
    "pick": "pick membrane --data labels",
}


@pytest.fixture(scope="module")
def denoiser(seen, tmp_path_factory):
    options = {"title": "n", "epochs": 1, "steps_per_epoch": 2, "size": 16}
    return tomoloop.train_denoiser(
        seen.even, seen.odd, output=tmp_path_factory.mktemp("n"), **options
    ).folder


@pytest.fixture(params=COMMANDS)
def words(request, save, unseen, training_set, model, denoiser, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for n in range(3):
        save(f"in/TS_{n}.mrc", np.roll(unseen.tomogram, 9 * n, 2))
        save(f"labels/TS_{n}__membrane.mrc", np.roll(unseen.labels == 1, 9 * n, 2))
    places = {"set": training_set, "model": model, "denoiser": denoiser}
    return [*(word.format(**places) for word in COMMANDS[request.param].split()), "--output"]


def start(words, output):
    """Forked from a process that has loaded torch, so that kills fall into the work itself."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["torch._dynamo", "tomoloop.cli.terminal", *(f"tomoloop.tasks.{job}" for job in JOBS)]
    )
    resume = ["--resume"] * RunFolder(Path(output), "run").state.exists()
    process = context.Process(target=main, args=([*words, output, *resume],))
    process.start()
    return process


def contents(folder):
    """All that looks finished. Reading it checks that it is whole."""
    found = {}
    for file in Path(folder).rglob("[!.]*.*"):
        name = file.relative_to(folder).as_posix()
        if file.suffix == ".mrc":
            found[name] = np.array(tomoloop.read_volume(file).data).tobytes()
        elif file.suffix == ".safetensors":
            found[name] = [array.tobytes() for array in read_model(file)[1].values()]
        elif file.suffix == ".state":
            found[name] = RunFolder(file.parent, "run").load()[0].step
        elif file.suffix == ".csv":
            found[name] = [epoch.training["loss"] for epoch in read_log(file)]
        else:
            found[name] = file.read_text()
    return found


def test_a_kill_leaves_only_whole_files_and_a_rerun_completes(words, rng):
    process, started = start(words, "whole"), time.monotonic()
    process.join()
    seconds, whole, killed = time.monotonic() - started, contents("whole"), 0
    assert whole
    while killed < KILLS:
        shutil.rmtree("out", ignore_errors=True)
        process = start(words, "out")
        process.join(rng.uniform(0, seconds))
        process.kill()
        process.join()
        killed += process.exitcode < 0
        left = contents("out")
        if words[0] == "extract":
            assert left in ({}, whole)
        elif words[0] != "train":
            assert all(value == whole[name] for name, value in left.items())
        start(words, "out").join()
        assert contents("out") == whole
        assert not list(Path().rglob("*.partial"))


# mrcfile leaves a file open if it may not extend it.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_full_disk_is_named_and_a_rerun_completes(words, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100 if words[0] == "pick" else 20_000, limits[1]))
    try:
        status = main([*words, "out"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()
    assert status == 1
    assert "No room to write" in capsys.readouterr().err
    assert not {Path(name).suffix for name in contents("out")} - {".json"}
    assert main([*words, "out"]) == main([*words, "whole"]) == 0
    assert contents("out") == contents("whole")
