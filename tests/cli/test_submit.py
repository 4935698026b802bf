import signal
import time
from pathlib import Path

import psutil
import pytest

import tomoloop
from tomoloop.cli import main
from tomoloop.cli.submit import send
from tomoloop.io.runs import RunFolder
from tomoloop.settings.cluster import SubmitSettings

pytest.importorskip("submitit")


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_a_preempted_run_is_requeued_and_resumes(training_set):
    train = f"train --title run --epochs 12 --steps-per-epoch 10 --size 16 --data {training_set}"
    (job,) = send(SubmitSettings(command=train.split(), local=True, gpus=0))
    folder = RunFolder(Path("run"), "run")
    while not (folder.state.exists() or job.done()):
        time.sleep(0.02)
    # As SLURM does it: to every process of the job.
    for process in psutil.Process(int(job.job_id)).children(recursive=True):
        process.send_signal(signal.SIGUSR2)
    job.result()
    state, _ = folder.load()
    assert (state.completed, state.step) == (True, 120)
    assert "Stopped and saved" in job.stdout()
    assert "Resuming after step" in job.stdout()


def test_an_array_shares_the_tomograms(model, save, unseen, capsys):
    for number in range(4):
        save(f"in/TS_{number}.mrc", unseen.tomogram[number:])
    old = tomoloop.segment("in", model, "out")
    segment = f"segment membrane --model {model} --data in --output out --overwrite --gpu cpu"
    assert main(f"submit --local --wait --jobs 2 -- tomoloop {segment}".split()) == 0
    output = capsys.readouterr().out
    assert output.count("Submitted job") == 2
    assert [output.count(f"Wrote {path}") for path in old[::2]] == [1] * 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-- train --data set", "--title is required"),
        ("--jobs 2 -- train --title a", "--nodes"),
        ("-- train --title a --gpu 0,1", "--gpus"),
        ("-- train --title a --resume", "no run to resume"),
        ("-- curves run", "Only training"),
        ("--partition a;b -- train --title a", "--partition"),
    ],
)
def test_mistakes_show_before_anything_is_queued(words, message, capsys):
    assert main(["submit", "--local", *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("slurm").exists()
