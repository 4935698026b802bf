import hashlib
import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image
from scipy import ndimage

import tomoloop
from tomoloop.events import Notice, run
from tomoloop.settings.augmentation import Chance
from tomoloop.settings.base import unwrapped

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
    # No test may reach the real hub. Those of the library turn this off, for a server of their own.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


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


@pytest.fixture
def hub(public_data, monkeypatch):
    """A loopback stand-in for easymode's repository. `served` lists the files that were fetched."""
    references = public_data / "easymode"
    card = json.loads((references / "groupnorm.json").read_text())
    ais = {"weights": "flat.scnm", "timestamp": "9"}
    registry = {
        "ribosome": {
            "default": "v1",
            "models": {"v1": {"weights": "m/r_v1.h5", "metadata": "m/r.json"}},
        },
        "membrane": {"default": "2d", "models": {"2d": ais, "3d": {"weights": "m/mem.h5", **card}}},
        "nucleus": {"default": "2d", "models": {"2d": ais}},
    }
    files = {
        "registry.json": json.dumps(registry).encode(),
        "m/r_v1.h5": (references / "batchnorm.h5").read_bytes(),
        "m/r.json": (references / "batchnorm.json").read_bytes(),
        **{
            f"{method}_direct{suffix}": (references / f"n2n_direct{suffix}").read_bytes()
            for method in ("n2n", "ddw", "iso")
            for suffix in (".h5", ".json")
        },
        "m/mem.h5": (references / "groupnorm.h5").read_bytes(),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.name = self.path.removeprefix("/mgflast/easymode-v2/resolve/main/")
            body = files.get(self.name, b"")
            self.send_response(200 if body else 404)
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            server.served += [self.name] * (self.name in files)
            self.wfile.write(files.get(self.name, b""))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.served, server.files = [], files
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture(scope="session")
def stained():
    """From a seed to an RGB image of blue and brown discs that touch, their numbers and types."""

    def draw(seed, edge=96):
        rng = np.random.default_rng(seed)
        grid = np.mgrid[6:edge:15, 6:edge:15].reshape(2, -1).T
        centres = (grid + rng.uniform(-2, 2, grid.shape))[rng.random(len(grid)) < 0.6]
        distance = np.linalg.norm(
            np.indices((edge, edge)).T.swapaxes(0, 1)[:, :, None] - centres, axis=3
        )
        numbers = ((distance.argmin(2) + 1) * (distance.min(2) < 7.5)).astype(np.int32)
        types = np.r_[0, rng.integers(1, 3, len(centres))][numbers].astype(np.uint8)
        colours = np.array([(230, 200, 220), (60, 60, 150), (130, 70, 40)])[types]
        shading = 6 * (distance.min(2) * (numbers > 0))[..., None] + rng.normal(0, 5, colours.shape)
        return (colours + shading).clip(0, 255).astype(np.uint8), numbers, types

    return draw


@pytest.fixture(scope="session")
def nuclei_folders(stained, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("images", "instances", "types")}
    for seed in range(8):
        for folder, values in zip(folders.values(), stained(seed), strict=True):
            Image.fromarray(values.astype(np.uint8)).save(folder / f"slide_{seed}_000.png")
    return folders


@pytest.fixture(scope="session")
def nuclei_model(nuclei_folders, tmp_path_factory):
    options = {"classes": "1=blue,2=brown", "epochs": 2, "size": 32, "batch_size": 16}
    output = tmp_path_factory.mktemp("runs") / "m"
    return tomoloop.nuclei.train(**nuclei_folders, title="m", output=output, **options).folder


@pytest.fixture(scope="session")
def textured():
    def draw(kind, seed, shape=(32, 32)):
        noise = np.random.default_rng(seed).normal(size=shape)
        blurred = ndimage.gaussian_filter(noise, {"fine": 0.5, "coarse": 3}[kind])
        return (128 + 30 * blurred / blurred.std()).clip(0, 255).astype(np.uint8)

    return draw


@pytest.fixture(scope="session")
def patch_model(textured, tmp_path_factory):
    """Its patches are in `data` beside it."""
    folder = tmp_path_factory.mktemp("patches")
    for kind in ("coarse", "fine"):
        (folder / "data" / kind).mkdir(parents=True)
        for seed in range(30):
            Image.fromarray(textured(kind, seed)).save(
                folder / "data" / kind / f"{kind}_{seed}.png"
            )
    return tomoloop.patches.train(
        folder / "data", title="m", output=folder / "m", epochs=1, steps_per_epoch=60
    ).folder


@pytest.fixture(scope="session")
def neuron_table(tmp_path_factory):
    """Random binary trees with long or short branches, in six groups."""
    folder, rng, rows = tmp_path_factory.mktemp("neurons"), np.random.default_rng(0), []
    for number in range(24):
        label, points = ("long", "short")[number % 2], [np.zeros(3)]
        for node in range(1, 32):
            points.append(points[node // 2] + rng.normal(0, 30 if label == "long" else 5, 3))
        lines = [
            f"{n + 1} {3 if n else 1} {x} {y} {z} 1 {n // 2 + 1 if n else -1}"
            for n, (x, y, z) in enumerate(points)
        ]
        (folder / f"{label}_{number}.swc").write_text("\n".join(lines))
        rows.append(f"{label}_{number}.swc,{label},animal_{number // 4}\n")
    (folder / "cells.csv").write_text("file,label,group\n" + "".join(rows))
    return folder / "cells.csv"


@pytest.fixture(scope="session")
def random_settings():
    """From a model and a seed to settings in which every third field has an awkward value."""
    texts = ["it's", "a b", "=1+1", "é$HOME", "-x", "007", "#;%", "true", "me@example.org"]

    def offers(field, rng):
        kind = unwrapped(field.annotation)
        if get_origin(kind) is Literal:
            return get_args(kind)
        numbers = [rng.random(), rng.random() * 1e-7, rng.uniform(1, 5e4), int(rng.integers(1, 9))]
        return {
            bool: [not field.default],
            int: [0, *map(int, rng.integers(1, 40, 3))],
            float: numbers,
            Chance: ["off", f"{rng.random():.9f}", f"off:{rng.random():.3f}:0.5,0.75", "1:-3,4"],
            tuple: [f"{rng.integers(1, 99)}x32x48", f"{-60 * rng.random()},60"],
            dict: [f"a b={rng.random()},é=2", "1=a b,3-4=é"],
        }.get(get_origin(kind) or kind, [*texts, texts[:3], ["diameter", "type"]])

    def draw(model, seed):
        rng, values = np.random.default_rng(seed), {"title": "run"}
        for name, field in model.model_fields.items():
            options = offers(field, rng) if rng.random() < 1 / 3 else []
            for index in rng.permutation(len(options)):
                with suppress(tomoloop.TomoloopError):
                    model.parse(values | {name: options[index]})
                    values[name] = options[index]
                    break
        assert len(values) > 5
        return model.parse(values)

    return draw
