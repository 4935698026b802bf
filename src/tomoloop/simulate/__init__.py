"""Simulated tomograms with exact labels, for sample data, the demo, tests and benchmarks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Shape, Vector
from tomoloop.simulate.imaging import image_halves
from tomoloop.simulate.specimen import CLASSES, VOXEL_SIZE, Specimen

__all__ = ["CLASSES", "Simulation", "simulate_tomogram"]


@dataclass(frozen=True)
class Simulation:
    """Features are dark. `labels` holds the keys of `classes`, and 0 for everything else."""

    even: NDArray[np.float32]
    odd: NDArray[np.float32]
    clean: NDArray[np.float32]
    complete: NDArray[np.float32]
    """`clean` as it would be without a missing wedge."""
    labels: NDArray[np.uint8]
    lamella: NDArray[np.bool_]
    particle_centres: list[Vector]
    classes: dict[int, str]
    voxel_size: float

    @property
    def tomogram(self) -> NDArray[np.float32]:
        return (self.even + self.odd) / 2


def simulate_tomogram(
    shape: Shape = (96, 256, 256),
    *,
    seed: int = 0,
    snr: float = 0.1,
    tilt_range: tuple[float, float] = (-60, 60),
    defocus: float = 40_000,
) -> Simulation:
    """Image a crowded lamella at 10 Å per voxel.

    `snr` is the variance of the noise-free volume over that of the tomogram's noise.
    `tilt_range` is in degrees about y, and `defocus` in ångström.
    """
    rng = np.random.default_rng(seed)
    specimen = Specimen(shape, rng)
    complete, clean, even, odd = image_halves(
        specimen.density, VOXEL_SIZE, snr, tilt_range, defocus, rng
    )
    return Simulation(
        even=even,
        odd=odd,
        clean=clean,
        complete=complete,
        labels=specimen.labels,
        lamella=specimen.lamella,
        particle_centres=specimen.particle_centres,
        classes=dict(CLASSES),
        voxel_size=VOXEL_SIZE,
    )
