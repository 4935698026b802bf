import numpy as np
import pytest
import torch
from scipy import fft
from scipy.spatial.transform import Rotation

import tomoloop
from tomoloop.ops import optics, spectra
from tomoloop.ops.orient import KEEPING_THE_WEDGE
from tomoloop.ops.rotate import CUBE_ROTATIONS, offsets, rotate, sample
from tomoloop.settings.denoising import Microscope
from tomoloop.tasks.denoise.crops import Recording
from tomoloop.tasks.denoise.methods import Crop


def test_the_wedge_holds_the_share_of_angles_that_was_not_measured():
    kz, _, kx = optics.frequencies((201, 1, 201))
    disc = np.hypot(kz, kx) < 0.5
    assert optics.measured(kz, kx, (-60, 30))[disc].mean() == pytest.approx(0.5, abs=0.01)
    assert optics.measured(0.5, 0.5, (-30, 50))
    assert not optics.measured(-0.5, 0.5, (-30, 50))
    assert optics.measured(kz, kx, (-90, 90)).all()


def test_the_ctf_is_teamtomos():
    theirs = pytest.importorskip("torch_ctf").calculate_ctf_1d(3.5, 200, 2.7, 0.07, 0, 4, 65, 1)
    microscope = Microscope(voltage=200, amplitude_contrast=0.07)
    ours = optics.ctf(np.linspace(0, 0.5 / 4, 65), 35_000, microscope)
    np.testing.assert_allclose(ours, theirs.ravel(), atol=3e-3)


def test_the_shell_correlation_is_teamtomos(unseen):
    package = pytest.importorskip("torch_fourier_shell_correlation")
    even, odd = (half[:48, :48, :48] for half in (unseen.even, unseen.odd))
    theirs = package.fourier_shell_correlation(torch.tensor(even), torch.tensor(odd))
    ours = spectra.shell_correlation(
        [fft.rfftn(even)], [fft.rfftn(odd)], spectra.Shells(even.shape)
    )
    np.testing.assert_allclose(ours[:-1], theirs[1:-1], atol=0.025)


@pytest.mark.parametrize("apix", [10, 5])
def test_the_phase_flip_kernel_has_the_ctfs_sign(apix):
    kernel, shape = optics.phase_flip_kernel(apix, 60_000, Microscope()), (128,) * 3
    padded = np.roll(np.pad(kernel, (0, 128 - len(kernel))), -(len(kernel) // 2), (0, 1, 2))
    ctf = optics.ctf(optics.radius(shape, apix), 60_000, Microscope())
    ctf *= optics.radius(shape) <= 0.5
    assert (fft.rfftn(padded).real * ctf).sum() > 0.9 * np.abs(ctf).sum()


@pytest.mark.parametrize("tilts", [(-60, 60), (-35, 66), (-54, 28)])
def test_the_tilt_range_is_read_from_the_spectrum(tilts):
    tomogram = tomoloop.simulate_tomogram((64, 96, 96), tilt_range=tilts).tomogram
    assert spectra.estimate_tilt_range(tomogram) == pytest.approx(tilts, abs=2)


def test_noise_has_no_wedge(rng):
    assert spectra.estimate_tilt_range(rng.normal(size=(64, 96, 96))) is None


def test_two_real_crops_of_one_tomogram_show_the_same_tilts(public_data):
    files = sorted((public_data / "cryoet" / "microtubules").glob("*.tif"))
    first, second = (spectra.estimate_tilt_range(tomoloop.read_volume(f).data) for f in files)
    assert first == pytest.approx(second, abs=3)


def test_exact_rotations_are_what_interpolation_gives(rng):
    cube = torch.tensor(rng.normal(size=(2, 6, 6, 6))).float()
    for matrix in CUBE_ROTATIONS:
        expected = sample(cube[None], offsets(matrix[None], (6, 6, 6), cube.device))[0]
        torch.testing.assert_close(rotate(cube, matrix), expected, atol=1e-5, rtol=0)


def measured_share(values, mask):
    power = np.abs(spectra.transform(values, spectra.blocks(values.shape)[0])) ** 2
    return (power * mask).sum() / power.sum()


def test_the_mask_turns_with_the_crop():
    cube = tomoloop.simulate_tomogram((48, 48, 48), tilt_range=(-20, 60)).even
    recording = Recording("a", None, [cube], np.ones((1, 1, 1), bool), (-24, 64))
    crop = Crop(recording, torch.tensor(cube)[None])
    for matrix in (*CUBE_ROTATIONS, Rotation.from_rotvec([0.3, 0.9, -0.5]).as_matrix()):
        assert measured_share(rotate(crop.maps, matrix)[0].numpy(), crop.mask(matrix).numpy()) > 0.9
    for orientation in KEEPING_THE_WEDGE:
        assert measured_share(orientation.apply(crop.maps)[0].numpy(), crop.mask().numpy()) > 0.9
