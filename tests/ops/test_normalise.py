import numpy as np
import pytest

from tomoloop import Volume
from tomoloop.ops.normalise import measure


def normalised(values):
    return measure(Volume(values).sample(32)).apply(values)


@pytest.fixture
def values(rng):
    return rng.gamma(9, size=(50, 100, 120)).astype(np.float32)


def test_it_is_easymodes_global_mad(values):
    sample = values[np.linspace(0, 49, 32).astype(int), 20:80, 24:96]
    scale = 1.4826 * np.median(np.abs(sample - np.median(sample)))
    np.testing.assert_allclose(normalised(values), (values - sample.mean()) / scale, atol=1e-5)


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [
        (1e-20, 0, "f4"),
        (1e25, 0, "f4"),
        (1, 1e4, "f4"),
        (1500, 0, "f2"),
        (1, 1e12, "f8"),
        (900, 0, "u2"),
    ],
)
def test_magnitude_offset_and_type_do_not_matter(values, gain, offset, dtype):
    changed = (values.astype(float) * gain + offset).astype(dtype)
    np.testing.assert_allclose(normalised(changed), normalised(values), atol=0.01)


def test_bad_voxels_neither_spread_nor_spoil(values):
    spoilt = values.copy()
    spoilt[0, 50, 50:54] = np.nan, np.inf, -np.inf, 1e30
    result = normalised(spoilt)
    assert result[0, 50, 50:54].tolist() == [0, 0, 0, 100]
    np.testing.assert_allclose(result[1:], normalised(values)[1:], atol=1e-3)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_padding_counts_as_empty(values, dtype):
    values = (values * 50 + 5000).astype(dtype)
    padded = values.copy()
    padded[:20], padded[..., :61] = 0, 0
    result = normalised(padded)
    assert not result[:20].any()
    assert not result[..., :61].any()
    np.testing.assert_allclose(
        result[20:, :, 61:], normalised(values)[20:, :, 61:], atol=0.05, rtol=0.02
    )


def test_constant_volumes_are_refused_but_noise_free_ones_are_not():
    values = np.ones((4, 64, 64), np.float32)
    assert measure(list(values)) is None
    values[:, 20:30, 20:30] = 0
    assert normalised(values).std() == pytest.approx(1, abs=1e-4)
