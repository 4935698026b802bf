import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import tomoloop
from tomoloop.events import Notice, run

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHAPE = (48, 112, 112)


@pytest.fixture(scope="session")
def public_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TOMOLOOP_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"No public test data at {folder}: set TOMOLOOP_TEST_DATA")
    return folder.resolve()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """Default outputs go to the working folder, and default projects under the home folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def seen():
    """Less noisy than a real tomogram, so that a few steps of training are enough."""
    return tomoloop.simulate_tomogram(SHAPE, seed=1, snr=1)


@pytest.fixture(scope="session")
def unseen():
    return tomoloop.simulate_tomogram(SHAPE, seed=2, snr=1)


@pytest.fixture(scope="session")
def training_set(seen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets") / "set"
    volume = tomoloop.Volume(seen.tomogram, 10, "TS_1")
    return tomoloop.extract(
        volume, seen.labels, folder, classes="1=membrane,2=particle", size="48x37x37"
    )


@pytest.fixture(scope="session")
def model(training_set, tmp_path_factory):
    output = tmp_path_factory.mktemp("runs") / "model"
    return tomoloop.train(training_set, title="model", output=output, epochs=2, batch_size=4).folder


@pytest.fixture
def save(tmp_path):
    def save(name, values, voxel_size=10, **options):
        tomoloop.write_volume(tmp_path / name, tomoloop.Volume(values, voxel_size, **options))
        return tmp_path / name

    return save


class Heard(list):
    """A listener that keeps the events."""

    def __call__(self, event):
        self.append(event)

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    def run(self, job):
        return run(job, self)

    @property
    def text(self):
        return "\n".join(notice.text for notice in self.of(Notice))


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture(scope="session")
def dice():
    return lambda found, true: 2 * (found & true).sum() / (found.sum() + true.sum())
