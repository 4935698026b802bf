import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tomoloop.cli import main
from tomoloop.io.documents import read_settings
from tomoloop.io.project.folder import Project


@pytest.fixture
def tomoloop(capsys):
    def command(line, *more):
        status = main([*line.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return command


def test_the_main_job(tomoloop, seen, unseen, save):
    for number, simulation in ((9, seen), (90, unseen)):
        save(f"in/TS_{number}_rec.mrc", simulation.tomogram)
        save(f"in/TS_{number}_[red].mrc", simulation.labels)
    status, out, _ = tomoloop(
        "extract --data in/TS_9_rec.mrc --labels in/*red*.mrc "
        "--classes 1=membrane,2=particle --output set --size 24x56x56"
    )
    assert (status, out.splitlines()[0]) == (
        0,
        f"{Path('in/TS_9_rec.mrc')} + {Path('in/TS_9_[red].mrc')}",
    )
    status, out, _ = tomoloop(
        "train --data set --title m --epochs 1 --size 16x32x32 --batch_size 8 --gpu cpu"
    )
    assert status == 0
    assert "Training on CPU" in out
    assert "| validation loss" in out
    assert (
        tomoloop("segment membrane --model m --data in/TS_9_rec.mrc in/TS_90_rec.mrc --output out")[
            0
        ]
        == 0
    )
    status, out, _ = tomoloop(
        "evaluate --prediction out --labels in/*red*.mrc --classes 1=membrane --output scores"
    )
    pooled = next(line for line in out.splitlines() if "(pooled)" in line).split()
    assert (status, pooled[1]) == (0, "membrane")
    assert float(pooled[4]) > 0.6


def test_flags_override_a_config_file(tomoloop, training_set, tmp_path):
    (tmp_path / "c.toml").write_text(
        'title = "a"\nminutes = 9\nsteps-per-epoch = 1\nsize = "16x16x16"\ndice = 3'
    )
    assert (
        tomoloop("train --config c.toml --epochs 1 --dice 0.5 --no-augment --data", training_set)[0]
        == 0
    )
    saved = read_settings(tmp_path / "a" / "settings.toml")
    assert (saved["epochs"], saved["dice"], saved["augment"], saved["size"]) == (
        1,
        0.5,
        False,
        [16] * 3,
    )
    assert tomoloop("train --config a/settings.toml --title b")[0] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --data nowhere --title a", "nowhere is not a training set"),
        ("train --data nowhere", "--title is required"),
        ("segment --model no.h5 --data a.mrc --output o", "no model at no.h5"),
        ("segment --model m --data a.mrc --output o --tta 17", "--tta 17"),
        (
            "extract --data a.mrc --labels b.mrc --output o --feature f --ignore-label -1",
            "a.mrc is not a file",
        ),
        ("trian", "neither a command nor a file"),
    ],
)
def test_a_mistake_gets_one_line(tomoloop, line, message):
    status, _, err = tomoloop(line)
    assert (status, len(err.splitlines())) == (1, 1)
    assert message in err


def test_a_batch_with_a_bad_file_exits_with_an_error(tomoloop, model, unseen, save, tmp_path):
    save("in/good.mrc", unseen.tomogram[:4])
    (tmp_path / "in" / "bad.mrc").write_text("no")
    status, out, err = tomoloop("segment --data in --output out --model", model)
    assert status == 1
    assert "good__membrane.mrc" in out
    assert "1 done, 1 failed: bad" in err


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals")
@pytest.mark.parametrize(("kind", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_leaves_a_run_that_resumes(tomoloop, training_set, tmp_path, kind, status):
    line = (
        f"train --title run --size 16x16x16 --steps-per-epoch 5 --minutes 5 --data {training_set}"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "tomoloop", *line.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        while process.poll() is None and not (tmp_path / "run" / "training_log.csv").exists():
            time.sleep(0.05)
        process.send_signal(getattr(signal, kind))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    epochs = len((tmp_path / "run" / "training_log.csv").read_text().splitlines()) + 2
    status, out, _ = tomoloop(f"train --title run --resume --epochs {epochs}")
    assert status == 0
    assert "Resuming after step" in out
    assert len((tmp_path / "run" / "training_log.csv").read_text().splitlines()) == epochs + 1


def test_the_demo_runs_headless_without_a_display(tomoloop, monkeypatch, tmp_path):
    monkeypatch.setattr("tomoloop.cli.viewer.has_display", lambda: False)
    status, out, _ = tomoloop("demo --minutes 0.02")
    assert status == 0
    assert "Dice on a simulated tomogram" in out
    assert (tmp_path / "tomoloop-demo" / "demo.png").stat().st_size > 50_000
    assert Project(tmp_path / "tomoloop-demo").runs() == ["model_1"]
