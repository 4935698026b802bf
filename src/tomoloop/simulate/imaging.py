"""What the microscope and the reconstruction do to a specimen."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from tomoloop.ops import optics
from tomoloop.settings.denoising import Microscope

B_FACTOR = 1500.0  # Å², for dose damage and misalignment

Array = NDArray[np.float32]


def image_halves(
    density: Array,
    voxel_size: float,
    snr: float,
    tilt_range: tuple[float, float],
    defocus: float,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array, Array]:
    """The noise-free reconstruction without and with its missing wedge, and two noisy halves."""
    shape = density.shape
    kz, _, kx = optics.frequencies(shape)
    measured, frequency = optics.measured(kz, kx, tilt_range), optics.radius(shape, voxel_size)
    # Phases are flipped, as reconstruction programs do.
    ctf = np.abs(optics.ctf(frequency, defocus, Microscope()))

    def filtered(volume: Array, transfer: Array) -> Array:
        spectrum = fft.rfftn(volume, workers=-1) * transfer
        return fft.irfftn(spectrum, shape, workers=-1).astype(np.float32)

    complete = -filtered(density - density.mean(), ctf * np.exp(-B_FACTOR * frequency**2 / 4))
    clean = filtered(complete, measured)
    complete, clean = complete / clean.std(), clean / clean.std()

    def half() -> Array:
        noise = filtered(rng.standard_normal(shape, dtype=np.float32), measured)
        return clean + noise * np.float32(np.sqrt(2 / snr) / noise.std())

    return complete, clean, half(), half()
