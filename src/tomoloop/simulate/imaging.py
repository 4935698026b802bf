"""What the microscope and the reconstruction do to a specimen."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

WAVELENGTH = 0.0197  # Å, at 300 kV
AMPLITUDE_CONTRAST = 0.1
B_FACTOR = 1500.0  # Å², for dose damage and misalignment

Array = NDArray[np.float32]


def image_halves(
    density: Array,
    voxel_size: float,
    snr: float,
    tilt_range: tuple[float, float],
    defocus: float,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """The noise-free reconstruction, and two halves with independent noise."""
    shape = density.shape
    kz = fft.fftfreq(shape[0], voxel_size).astype(np.float32)[:, None, None]
    ky = fft.fftfreq(shape[1], voxel_size).astype(np.float32)[:, None]
    kx = fft.rfftfreq(shape[2], voxel_size).astype(np.float32)
    squared = kz**2 + ky**2 + kx**2
    tilt = np.degrees(np.arctan2(kz, kx))
    measured = (tilt >= tilt_range[0]) & (tilt <= tilt_range[1])
    # Phases are flipped, as reconstruction programs do.
    ctf = np.abs(np.sin(np.pi * WAVELENGTH * defocus * squared + AMPLITUDE_CONTRAST))

    def reconstruct(volume: Array, transfer: Array | float) -> Array:
        spectrum = fft.rfftn(volume, workers=-1) * transfer * measured
        return fft.irfftn(spectrum, shape, workers=-1).astype(np.float32)

    clean = -reconstruct(density - density.mean(), ctf * np.exp(-B_FACTOR * squared / 4))
    clean /= clean.std()

    def half() -> Array:
        noise = reconstruct(rng.standard_normal(shape, dtype=np.float32), 1.0)
        return clean + noise * np.float32(np.sqrt(2 / snr) / noise.std())

    return clean, half(), half()
