"""Prediction among devices and among jobs."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tomoloop
from tomoloop.engine.threads import together
from tomoloop.events import Notice, Progress, Written, run
from tomoloop.io.outputs import claim

HOLD = """
import sys, pathlib
from tomoloop.io.outputs import claim
with claim(pathlib.Path("out"), "TS_1") as ours:
    print(ours, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def tomograms(save, unseen):
    return [save(f"in/TS_{n}.mrc", np.roll(unseen.tomogram[:24], n, 2)) for n in range(5)]


def test_one_tomogram_is_split_among_devices(model, unseen, heard):
    volume = tomoloop.Volume(unseen.tomogram, 10)
    shared = tomoloop.predict(volume, model, gpu="cpu,cpu,cpu", on_event=heard)["membrane"]
    assert len(heard.of(Progress)) - 1 in (3, 4)
    np.testing.assert_allclose(shared, tomoloop.predict(volume, model)["membrane"], atol=1e-4)


def test_a_list_is_shared_among_devices_with_no_split(model, tomograms, heard):
    Path("in/TS_2.mrc").write_bytes(b"cut short")
    with pytest.raises(tomoloop.TomoloopError, match="TS_2"):
        tomoloop.segment("in", model, "two", gpu="cpu,cpu", on_event=heard)
    assert {event.fraction for event in heard.of(Progress)} == {0, 1}
    del tomograms[2]
    for path in tomoloop.segment(tomograms, model, "one"):
        shared, alone = (tomoloop.read_volume(Path(f, path.name)).data for f in ("two", "one"))
        assert np.abs(shared.astype(int) - alone).max() <= 1


@pytest.mark.parametrize("overwrite", [False, True])
def test_jobs_do_each_tomogram_once(model, tomograms, overwrite):
    def twice(job, folder):
        if overwrite:
            job(lambda event: None)
        made, begun = [], threading.Barrier(2)

        def one(_):
            def listen(event):
                made.append(event) if isinstance(event, Written) and not event.skipped else None

            begun.wait()
            return job(listen)

        with ThreadPoolExecutor() as pool:
            first, second = pool.map(one, range(2))
        assert first == second
        assert sorted(event.name[:4] for event in made) == [path.stem for path in tomograms]
        assert sorted(Path(folder).iterdir()) == sorted(first)

    options = {"overwrite": overwrite}
    twice(lambda f: tomoloop.segment("in", model, "out", on_event=f, **options), "out")
    twice(lambda f: tomoloop.pick("membrane", "out", "picks", on_event=f, **options), "picks")


def test_what_a_killed_job_held_is_taken_over(model, tomograms):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as other:
        assert other.stdout.readline() == "True\n"
        order = []

        def listen(event):
            order.append(event.name) if isinstance(event, Written) else None
            if isinstance(event, Progress) and "Waiting" in event.label:
                other.kill()

        tomoloop.segment("in", model, "out", on_event=listen)
    assert order == ["TS_0", "TS_2", "TS_3", "TS_4", "TS_1"]
    with claim(Path("out"), "TS_1") as ours:
        assert ours


def test_a_failure_closes_the_other_threads():
    closed, begun = [], threading.Event()

    def endless():
        try:
            while True:
                begun.set()
                yield Notice("")
        finally:
            closed.append(True)

    def failing():
        begun.wait()
        yield Notice("")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(together([endless(), failing()], 2), lambda event: None)
    assert closed
