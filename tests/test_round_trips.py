"""Seeded properties: what goes out comes back the same."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tomoloop
from tomoloop.cli import app
from tomoloop.geometry import Region
from tomoloop.io.centres import read_centres
from tomoloop.io.documents import read_settings, write_settings
from tomoloop.io.training_sets import read_set
from tomoloop.ops.orient import ORIENTATIONS, mirrored
from tomoloop.settings import DenoiserSettings, DistillSettings, TrainSettings
from tomoloop.settings.images import NucleiSettings, PatchSettings
from tomoloop.settings.neurons import NeuronSettings
from tomoloop.settings.text import command_line

TRAINED = (
    TrainSettings,
    DenoiserSettings,
    DistillSettings,
    NucleiSettings,
    PatchSettings,
    NeuronSettings,
)
shapes = st.tuples(*[st.integers(1, 9)] * 3)


@pytest.mark.parametrize("model", TRAINED)
def test_settings_survive_flags_and_toml(model, random_settings):
    for seed in range(12):
        settings = random_settings(model, seed)
        write_settings(Path("s.toml"), settings)
        assert dict(model.parse(read_settings(Path("s.toml")))) == dict(settings)
        command, bound, _ = app.parse_args(
            shlex.split(command_line(settings))[1:], exit_on_error=False
        )
        assert dict(command.settings(*bound.args, **bound.kwargs)) == dict(settings)


@given(shapes, shapes)
def test_each_orientation_undoes_itself_and_moves_regions_along(shape, corner):
    values, part = torch.rand(2, *shape), Region.between(np.mod(corner, shape), shape)
    for turn in ORIENTATIONS:
        assert torch.equal(turn.undo(turn.apply(values)), values)
        assert torch.equal(
            turn.apply(values)[turn.move(part, shape).index], turn.apply(values[part.index])
        )


@given(shapes, shapes)
def test_mirroring_tensors_agrees_with_numpy(shape, margin):
    values, inside = torch.rand(2, *shape), Region.of(shape)
    outer = Region.between(np.negative(margin), np.add(shape, margin[::-1]))
    np.testing.assert_array_equal(
        mirrored(values, inside, outer), inside.pad(values.numpy(), outer)
    )


@pytest.mark.parametrize("kind", ["warp", "relion4", "relion5", "imod"])
@pytest.mark.parametrize("seed", range(3))
def test_coordinates_survive_export_and_resampling(kind, seed):
    rng = np.random.default_rng(seed)
    shape, apix = rng.integers(45, 70, 3), round(rng.uniform(4, 15), 3)
    centre = rng.uniform(20, shape - 20)
    distance = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1)
    ball = tomoloop.Volume((distance < 7).astype("f"), apix, "TS_1__ball")
    options = {"tilt_apix": rng.uniform(1, 3)} if kind == "relion4" else {}
    (picks,) = tomoloop.pick("ball", ball, "picks", format=kind, **options)
    np.testing.assert_allclose(read_centres(picks).in_voxels(ball), [centre], atol=0.1)

    tomogram = tomoloop.Volume(ball.data + rng.normal(0, 0.01, shape), apix, "TS_1")
    coarser = apix * rng.uniform(0.8, 1.5)
    tomoloop.extract(tomogram, ball, "set", feature="ball", boxes=picks, apix=coarser, size=25)
    (box,) = read_set(Path("set")).examples
    for mask in (box.labels["ball"][...] == 1, box.image[...] > 50):
        np.testing.assert_allclose(np.argwhere(mask).mean(0), 12, atol=0.7)
