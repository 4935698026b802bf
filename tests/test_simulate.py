import numpy as np
import pytest
from scipy import ndimage

from tomoloop import simulate_tomogram


@pytest.fixture(scope="module")
def noisy():
    return simulate_tomogram((64, 128, 128), seed=3, tilt_range=(-50, 60))


def test_noise_has_the_stated_level_and_differs_between_halves(noisy):
    assert noisy.clean.var() / (noisy.tomogram - noisy.clean).var() == pytest.approx(0.1, rel=0.03)
    assert (
        abs(
            np.corrcoef((noisy.even - noisy.clean).ravel(), (noisy.odd - noisy.clean).ravel())[0, 1]
        )
        < 0.01
    )


def test_the_wedge_is_empty_and_asymmetric(noisy):
    power = np.abs(np.fft.rfftn(noisy.tomogram)).mean(axis=1)
    angle = np.degrees(np.arctan2(np.fft.fftfreq(64)[:, None], np.fft.rfftfreq(128)))[:, 1:-1]
    power = power[:, 1:-1]
    assert (
        power[(angle < -52) | (angle > 62)].max() < 1e-3 * power[(angle > 52) & (angle < 58)].mean()
    )


def test_labels_lie_on_dark_features_inside_the_lamella(noisy):
    assert not noisy.labels[~noisy.lamella].any()
    assert not noisy.lamella[[0, -1]].any()
    assert all(noisy.clean[noisy.labels == value].mean() < -0.5 for value in noisy.classes)


def test_each_particle_is_one_object_around_its_centre(noisy):
    objects, count = ndimage.label(noisy.labels == 2)
    assert sorted(
        objects[tuple(int(c) for c in centre)] for centre in noisy.particle_centres
    ) == list(range(1, count + 1))


def test_a_seed_fixes_everything():
    first, again, other = (
        simulate_tomogram((16, 32, 33), seed=seed).tomogram for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
