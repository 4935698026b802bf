"""A second simulator, which shares nothing with tomoloop's: another phantom, discrete tilts,
noise in the projections, and weighted back-projection."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, sparse


@dataclass(frozen=True)
class Reconstruction:
    even: np.ndarray
    odd: np.ndarray
    clean: np.ndarray
    complete: np.ndarray

    @property
    def tomogram(self) -> np.ndarray:
        return (self.even + self.odd) / 2


def phantom(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Shells, balls and rods, dark, in the middle two thirds along z."""
    density = np.zeros(shape, np.float32)
    for kind, voxels_each in (("shell", 250_000), ("rod", 150_000), ("ball", 25_000)):
        for _ in range(density.size // voxels_each):
            centre = rng.uniform((shape[0] / 3, 0, 0), (2 * shape[0] / 3, *shape[1:]))
            size = {"shell": rng.uniform(10, 26), "rod": 40, "ball": rng.uniform(3, 7)}[kind]
            box = tuple(
                slice(max(0, int(c - size - 4)), min(n, int(c + size + 5)))
                for c, n in zip(centre, shape, strict=True)
            )
            offset = np.moveaxis(np.mgrid[box], 0, -1) - centre
            distance = np.linalg.norm(offset, axis=-1)
            if kind == "rod":
                axis = rng.normal(0, (0.3, 1, 1))
                along = offset @ axis / np.linalg.norm(axis)
                inside = (distance**2 - along**2 < 2.5**2) & (distance < size)
            else:
                inside = np.abs(distance - size) < 1.5 if kind == "shell" else distance < size
            density[box] = np.maximum(density[box], inside)
    return -ndimage.gaussian_filter(density, 0.8)


def reconstruct(
    shape: tuple[int, int, int] = (96, 256, 256),
    seed: int = 0,
    snr: float = 0.1,
    tilt_range: tuple[int, int] = (-60, 60),
) -> Reconstruction:
    rng = np.random.default_rng(seed)
    columns = phantom(shape, rng).transpose(0, 2, 1).reshape(-1, shape[1])
    z, x = (axis.ravel() for axis in np.indices((shape[0], shape[2])))
    width = 2 * int(np.hypot(shape[0], shape[2]) / 2 + 4)
    ramp = np.maximum(fft.rfftfreq(2 * width), 0.25 / width).astype(np.float32)[:, None]

    def back_project(projector: sparse.sparray, image: np.ndarray) -> np.ndarray:
        weighted = fft.irfft(fft.rfft(image, 2 * width, axis=0) * ramp, axis=0)[:width]
        return projector.T @ weighted

    even, odd, clean, complete = volumes = np.zeros((4, *columns.shape), np.float32)
    for angle in range(-90, 90, 2):
        sine, cosine = np.sin(np.radians(angle)), np.cos(np.radians(angle))
        at = (x - shape[2] / 2) * cosine + (z - shape[0] / 2) * sine + width / 2
        left, share = at.astype(int), (at % 1).astype(np.float32)
        places = np.r_[left, left + 1], np.tile(np.arange(len(at)), 2)
        projector = sparse.csc_array((np.r_[1 - share, share], places), (width, len(at)))
        complete += (part := back_project(projector, projector @ columns))
        if tilt_range[0] <= angle <= tilt_range[1]:
            clean += part
            for half in (even, odd):
                half += back_project(projector, rng.standard_normal((width, shape[1]), np.float32))
    for half in (even, odd):
        half *= clean.std() * np.sqrt(2 / snr) / half.std()
        half += clean
    grids = volumes.reshape(4, shape[0], shape[2], shape[1]).transpose(0, 1, 3, 2)
    return Reconstruction(*np.ascontiguousarray(grids))
