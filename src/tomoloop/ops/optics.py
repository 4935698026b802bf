"""What a tilt series measures: the missing wedge and the contrast transfer function.

The tilt axis is y. Frequencies are arrays that broadcast to the grid of `rfftn`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from tomoloop.settings.denoising import Microscope

LEAST_REACH, MOST_REACH = 12, 48  # voxels, of the filter that flips phases

Floats = NDArray[np.float32]


def frequencies(shape: Sequence[int], spacing: float = 1) -> tuple[Floats, Floats, Floats]:
    """Along z, y and x, in cycles for each unit of `spacing`."""
    kz, ky = (fft.fftfreq(n, spacing).astype(np.float32) for n in shape[:2])
    return kz[:, None, None], ky[:, None], fft.rfftfreq(shape[2], spacing).astype(np.float32)


def radius(shape: Sequence[int], spacing: float = 1) -> Floats:
    return np.sqrt(sum(k**2 for k in frequencies(shape, spacing)))


def measured(kz: Any, kx: Any, tilt_range: tuple[float, float]) -> Any:
    """Whether a frequency lies between the central sections of the two extreme tilts."""
    low, high = (kz * math.cos(a) - kx * math.sin(a) for a in map(math.radians, tilt_range))
    return low * high <= 1e-12


def ctf(frequency: Floats, defocus: float, microscope: Microscope) -> Floats:
    """Positive before its first zero. Frequencies are in 1/Å, and underfocus is positive."""
    wavelength = microscope.wavelength
    squared, aberration = frequency**2, 1e7 * microscope.cs * wavelength**2 / 2
    phase = np.pi * wavelength * squared * (defocus - aberration * squared)
    return np.sin(phase + math.asin(microscope.amplitude_contrast))


def phase_flip_kernel(voxel_size: float, defocus: float, microscope: Microscope) -> Floats:
    """The CTF's sign as a filter of finite reach, so that tiles can be flipped one by one."""
    # The CTF displaces the finest detail this far, and the filter fades out over as much again.
    spread = microscope.wavelength * defocus / (2 * voxel_size**2)
    reach = int(np.clip(2 * spread + 4, LEAST_REACH, MOST_REACH))
    shape = (max(96, 4 * reach),) * 3
    kernel = fft.irfftn(np.sign(ctf(radius(shape, voxel_size), defocus, microscope)), shape)
    near = np.arange(-reach, reach + 1)
    z, y, x = np.ix_(near, near, near)
    distance = np.sqrt(z**2 + y**2 + x**2) / (reach + 1)
    return np.asarray(kernel[z, y, x] * np.clip(2 - 2 * distance, 0, 1), np.float32)
