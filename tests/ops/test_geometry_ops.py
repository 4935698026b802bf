import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tomoloop.geometry import Region
from tomoloop.ops.augment import Dice, augment, warp
from tomoloop.ops.orient import ORIENTATIONS
from tomoloop.ops.resample import Resampler, resampled_shape
from tomoloop.settings.augmentation import VolumeAugmentSettings

shapes = st.tuples(*[st.integers(2, 24)] * 3)


def resample(values, shape, region=None, cubic=False):
    return Resampler(tuple(values.shape[1:]), shape, "cubic" if cubic else "linear").read(
        lambda part: values[part.index], region or Region.of(shape)
    )


@pytest.mark.parametrize(("cubic", "mode"), [(False, "bilinear"), (True, "bicubic")])
@pytest.mark.parametrize("size", [(11, 17), (45, 50)])
def test_resampling_matches_torch(cubic, mode, size):
    values = torch.rand(1, 3, 30, 31)
    expected = functional.interpolate(values, size, mode=mode, antialias=True)
    torch.testing.assert_close(
        resample(values, (3, *size), cubic=cubic), expected, atol=1e-5, rtol=0
    )


@given(shapes, shapes, st.booleans())
def test_a_part_is_resampled_as_in_the_whole(source, target, cubic):
    values = torch.rand(2, *source)
    part = Region.between(np.floor_divide(target, 3), np.subtract(target, 1))
    torch.testing.assert_close(
        resample(values, target, part, cubic), resample(values, target, cubic=cubic)[part.index]
    )


def test_rounding_noise_causes_no_resampling_and_z_has_its_own_scale():
    assert resampled_shape((300, 900, 900), (10.003, 9.998, 9.998), (10, 10, 10)) == (300, 900, 900)
    assert resampled_shape((30, 90, 90), (20, 5, 5), (10, 10, 10)) == (60, 45, 45)


def test_orientations_are_distinct_keep_z_and_undo_themselves():
    values, part = torch.rand(1, 3, 4, 5), Region((0, 1, 1), (2, 4, 3))
    assert len({tuple(turn.apply(values).flatten().tolist()) for turn in ORIENTATIONS}) == 16
    for turn in ORIENTATIONS:
        assert turn.apply(values).shape[1] == 3
        assert torch.equal(turn.undo(turn.apply(values)), values)
        assert torch.equal(
            turn.apply(values)[turn.move(part, (3, 4, 5)).index], turn.apply(values[part.index])
        )


def test_a_quarter_turn_is_exact_and_what_comes_from_outside_is_ignored():
    images, labels = torch.rand(1, 1, 4, 6, 6), torch.randint(2, (1, 2, 4, 6, 6), dtype=torch.uint8)
    turned = warp(images, labels, np.array([[[1, 0, 0], [0, 0, 1], [0, -1, 0]]], float), (1, 1, 1))
    torch.testing.assert_close(turned[0], images.rot90(1, (3, 4)))
    assert torch.equal(turned[1], labels.rot90(1, (3, 4)))
    shrunk = warp(images, labels, 2 * np.eye(3)[None], (1, 1, 1))[1]
    assert (shrunk[..., 0] == 2).all()
    assert (shrunk[..., 1:3, 2:4, 2:4] != 2).all()


@pytest.mark.parametrize("shape", [(24, 32, 32), (8, 40, 24)])
def test_labels_follow_their_image_and_a_sheet_stays_level(shape, rng):
    settings = VolumeAugmentSettings()
    labels = torch.zeros(32, 1, *shape, dtype=torch.uint8)
    labels[:, :, shape[0] // 4 : shape[0] // 2, 4:20, 2:] = 1
    images, moved = augment(labels * 10.0, labels.clone(), settings, Dice(settings, rng.spawn(32)))
    known = moved != 2
    assert ((images > 5) == (moved == 1))[known].float().mean() > 0.99
    assert ((moved == 1).any(4).any(3).sum(2) < 0.7 * shape[0]).all()
    assert len({crop.numpy().tobytes() for crop in moved}) > 8
