"""Spectra of tomograms, averaged over blocks so that their cost does not grow with the volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from tomoloop.geometry import Region, Shape, as_shape
from tomoloop.io.arrays import Voxels
from tomoloop.ops.optics import frequencies, radius

BLOCK, BLOCKS_ACROSS = 96, 3
SHELLS = 24
# The wedge is sharpest at high frequencies, unless those hold only noise that was added later.
WEDGE_BANDS = ((0.2, 0.45), (0.08, 0.2))
WEDGE_CONTRAST = 2.0

Floats = NDArray[np.floating]


def blocks(shape: Shape) -> list[Region]:
    """Spread over the middle plane of a volume, where the specimen is."""
    size = as_shape(np.minimum(shape, BLOCK))
    room = np.subtract(shape, size)
    along = [np.linspace(0.1, 0.9, min(BLOCKS_ACROSS, 1 + n // (BLOCK // 2))) * n for n in room[1:]]
    return [Region.of(size, start) for start in product([room[0] // 2], *along)]


def transform(data: Voxels, block: Region) -> NDArray[np.complexfloating]:
    """Tapered, or the block's faces would fill the missing wedge."""
    values = np.array(data[block.index], np.float64)
    finite = np.isfinite(values)
    values = np.where(finite, values - values.mean(where=finite), 0)
    for axis, length in enumerate(block.shape):
        values *= np.hanning(length + 2)[1:-1].reshape(-1, *[1] * (2 - axis))
    return np.asarray(fft.rfftn(values, norm="ortho", workers=-1))


def power(data: Voxels) -> tuple[Floats, Shape]:
    """The mean power spectrum of the blocks, and their shape."""
    parts = blocks(as_shape(data.shape))
    return np.mean([np.abs(transform(data, part)) ** 2 for part in parts], 0), parts[0].shape


@dataclass(frozen=True)
class Shells:
    """Sums over shells of equal width, up to the Nyquist frequency."""

    shape: Shape
    count: int = SHELLS

    @property
    def frequency(self) -> Floats:
        """In cycles for each voxel."""
        return np.arange(1, self.count + 1) / (2 * self.count)

    def mean(self, values: Floats) -> Floats:
        shell = np.round(radius(self.shape) * 2 * self.count).astype(int).ravel()
        total, count = (np.bincount(shell, w, self.count + 1) for w in (values.ravel(), None))
        with np.errstate(invalid="ignore"):
            return np.asarray(total / count)[1 : self.count + 1]


def shell_correlation(first: Any, second: Any, shells: Shells) -> Floats:
    """The Fourier shell correlation of two lists of transforms, pooled."""

    def product_of(ones: Sequence[Any], others: Sequence[Any]) -> Floats:
        return shells.mean(np.multiply(ones, np.conj(others)).real.sum(0))

    with np.errstate(invalid="ignore"):
        powers = product_of(first, first) * product_of(second, second)
        return np.asarray(product_of(first, second) / np.sqrt(powers))


def estimate_tilt_range(data: Voxels) -> tuple[float, float] | None:
    """The edges of the missing wedge in degrees about y, or None if no wedge shows."""
    spectrum, shape = power(data)
    kz, _, kx = frequencies(shape)
    plane, distance = spectrum.mean(1), np.hypot(kz, kx)[:, 0]
    degrees = np.round(np.degrees(np.arctan2(kz, kx)))[:, 0].astype(int) + 90
    for low, high in WEDGE_BANDS:
        ring = (distance >= low) & (distance <= high)
        # Flatten the radial decay, or the few frequencies at one angle would show it as ripple.
        rings = np.round(distance[ring] * 100).astype(int)
        decay = np.bincount(rings, plane[ring])[rings] / np.bincount(rings)[rings]
        total, count = (
            ndimage.gaussian_filter1d(
                np.bincount(degrees[ring] % 180, w, 180) * 1.0, 1.5, mode="wrap"
            )
            for w in (plane[ring] / (decay + 1e-300), None)
        )
        if count.min() > 0 and (edges := _edges(total / count + 1e-30)):
            return edges
    return None


def _edges(profile: Floats) -> tuple[float, float] | None:
    """`profile` has the power at each degree from -90. Edges lie at half of the nearby height."""
    floor = np.roll(profile, 20)[:40].min()
    plateau = np.median(profile[60:120])
    if plateau < WEDGE_CONTRAST * floor:
        return None
    found = []
    for side in (np.roll(profile[::-1], 1)[90:], profile[90:]):
        # Going outwards; a single tilt that is missing does not end the range.
        dark = ndimage.maximum_filter1d(side, 7, origin=-3) < np.sqrt(floor * plateau)
        if not dark.any() or (rough := int(dark.argmax())) < 15:
            return None
        height = (np.median(side[max(0, rough - 16) : rough - 8]) + floor) / 2
        found.append(float(np.flatnonzero(side[: rough + 1] >= height)[-1]) + 0.5)
    return -found[0], found[1]
