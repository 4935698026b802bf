"""What earlier releases stored opens whole, and what later ones store is refused."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tomoloop
from tomoloop import TomoloopError, read_volume
from tomoloop.io.documents import read_settings
from tomoloop.io.models import read_model
from tomoloop.io.project import edited_picks, imports
from tomoloop.io.project.folder import Project
from tomoloop.io.runs import RunFolder, read_log
from tomoloop.io.tables import numbers, read_table
from tomoloop.io.training_sets import read_set
from tomoloop.settings import TrainSettings

RUN = Path("v1/project/runs/model")
TOMOGRAM = Path("v1/project/tomograms/TS_01.mrc")
PICKS = Path("v1/project/annotations/TS_01/picks_2.json")
NEWER = r"format version 99, and this tomoloop reads up to \d+\. Upgrade"


@pytest.fixture(autouse=True)
def _copies(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures", tmp_path, dirs_exist_ok=True)


def counts(values):
    return np.bincount(values[...].ravel()).tolist()


def test_the_project():
    project = Project(Path("v1/project"))
    document, (entry,) = project.document, project.document.tomograms
    assert not project.missing()
    assert [(one.name, one.value, one.colour) for one in document.features] == [
        ("membrane", 1, "#e69f00"),
        ("particle", 2, "#56b4e9"),
    ]
    volume = project.volume(entry)
    assert (volume.shape, volume.voxel_size) == ((12, 24, 48), (10, 10, 10))
    assert volume.data[...].sum() == 884816
    paint = project.paint(entry)
    assert np.array_equal(paint[6], read_volume("v1/project/labels/TS_01_seg.mrc").data[6])
    assert paint[0, 0, :3].tolist() == [254, 255, 0]
    assert np.count_nonzero(paint) == 199 + 203 + 2
    assert [(box.kind, box.features, box.start, box.size) for box in entry.boxes] == [
        ("slice", ("membrane", "particle"), (6, 0, 0), (1, 24, 48)),
        ("background", ("particle",), (0, 0, 0), (2, 4, 4)),
    ]
    references = (imports.reference_mask(project, entry, name) for name in document.feature_names)
    assert [counts(mask)[1] for mask in references] == [2374, 2243]
    along, single = (
        edited_picks.read(edited_picks.path(project, entry, name))
        for name in document.feature_names
    )
    assert (single.points.tolist(), single.filaments) == ([[3, 4.5, 5], [6, 7, 8.25]], None)
    assert along.points.tolist() == [[1, 2, 3], [1, 2, 7]]
    assert (along.filaments.tolist(), along.tangents.tolist()) == ([1, 1], [[0, 0, 1]] * 2)
    assert list(map(project.resolve, document.training_sets)) == [Path("v1/set").resolve()]
    assert project.runs() == ["model"]


def test_the_training_set():
    found = read_set(Path("v1/set"))
    assert (found.metadata.voxel_size, found.metadata.normalization) == ((10,) * 3, "global_mad")
    assert [one.place.start for one in found.examples] == [(0, 0, 0), (0, 8, 32), (4, 8, 0)]
    assert [np.abs(one.image).mean() for one in found.examples] == pytest.approx(
        [1.03121, 0.73186, 0.97794], abs=1e-5
    )
    assert [{f: counts(mask) for f, mask in one.labels.items()} for one in found.examples] == [
        {"membrane": [956, 1092], "particle": [2048]},
        {"membrane": [2048], "particle": [830, 1218]},
        {"membrane": [1462, 586], "particle": [2048]},
    ]


def test_the_training_set_of_two_channels():
    examples = read_set(Path("v2/set")).examples
    assert [one.image.shape for one in examples] == [(2, 1, 24, 24)] * 2
    means = [np.abs(one.image).mean((1, 2, 3)) for one in examples]
    np.testing.assert_allclose(means, [[0.89782, 0.84858], [0.62194, 0.57626]], atol=1e-5)
    assert [counts(one.labels["membrane"]) for one in examples] == [[377, 199], [576]]


def test_the_settings():
    stored = read_settings(Path("v1/settings.toml"))
    settings = TrainSettings.parse({}, stored)
    assert (settings.title, settings.size, settings.minutes) == ("actin", (32, 64, 64), 5)
    assert settings.data == [Path("/data/sets/actin")]
    now = settings.model_dump(mode="json", exclude={"data"})
    assert now | {"data": stored["data"]} == now | stored


@pytest.mark.parametrize("card", ["beside", "inside"])
def test_the_model_predicts_what_it_did(card):
    if card == "inside":
        (RUN / "model.json").unlink()
    found = tomoloop.predict(TOMOGRAM, RUN, tta=1, gpu="cpu")
    assert list(found) == ["membrane", "particle"]
    planes = [values[6] for values in found.values()]
    # Some processors predict in bfloat16.
    np.testing.assert_allclose(planes, np.load("v1/prediction.npy"), atol=0.03)


def test_the_run_resumes():
    state, _ = RunFolder(RUN, "model").load()
    assert (state.step, state.completed) == (120, True)
    options = {"title": "model", "output": RUN, "gpu": "cpu"}
    tomoloop.train("v1/set", resume=True, epochs=3, **options)
    *stored, new = (epoch.training["loss"] for epoch in read_log(RUN))
    assert stored == [1.34543, 1.05734]
    assert new < 1.2


def test_the_denoiser():
    (result,) = tomoloop.denoise(TOMOGRAM, "v1/denoiser", gpu="cpu")
    expected = np.load("v1/denoiser/prediction.npy")
    np.testing.assert_allclose(read_volume(result).data[6], expected, atol=1)


def test_the_classifier_of_neurons():
    pytest.importorskip("torch_geometric")
    pytest.importorskip("morphio")
    path = tomoloop.neurons.predict("v1/neurons/long_0.swc", "v1/neurons", "a.csv", gpu="cpu")
    table, columns = read_table(path, ["p_long", "p_short"])
    np.testing.assert_allclose(numbers(table, columns, path), [[0.578243, 0.421757]], atol=1e-3)


@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("v1/project/project.json", Project),
        (PICKS, edited_picks.read),
        ("v1/set/metadata.json", lambda file: read_set(file.parent)),
        ("v2/set/metadata.json", lambda file: read_set(file.parent)),
        ("v1/settings.toml", read_settings),
        (RUN / "model.json", read_model),
        ("v1/denoiser/denoiser.json", read_model),
        (
            RUN / "model.split.json",
            lambda _: tomoloop.train("v1/set", title="model", output=RUN, resume=True, epochs=3),
        ),
    ],
)
def test_newer_documents_are_refused(file, read):
    file = Path(file)
    file.write_text(re.sub(r'(format_version"?\s?[:=] )\d', r"\g<1>99", file.read_text()))
    with pytest.raises(TomoloopError, match=f"{file.name} has {NEWER}"):
        read(file)


@pytest.mark.parametrize(
    ("file", "read"),
    [
        (RUN / "model.safetensors", read_model),
        (RUN / "resume.state", lambda _: RunFolder(RUN, "model").load()),
        (
            Path("v1/neurons/neurons.safetensors"),
            lambda file: tomoloop.neurons.predict("v1/neurons/long_0.swc", file, "a.csv"),
        ),
    ],
)
def test_newer_weights_are_refused(file, read):
    with safetensors.safe_open(file, "numpy") as stored:
        metadata = stored.metadata()
    metadata["tomoloop"] = json.dumps(json.loads(metadata["tomoloop"]) | {"format_version": 99})
    file.write_bytes(safetensors.numpy.save(safetensors.numpy.load(file.read_bytes()), metadata))
    file.with_suffix(".json").unlink(missing_ok=True)
    with pytest.raises(TomoloopError, match=f"{file.name} has {NEWER}"):
        read(file)
