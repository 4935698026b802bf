"""Whole-tomogram normalisation that bad voxels and padding cannot spoil."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

SAMPLE_SLICES = 32
SAMPLE_VOXELS = 2**24
MAD_TO_DEVIATION = 1.4826
LIMIT = 100.0  # deviations; beyond it a voxel is a defect, and would overflow half precision
BLOCK = 8


@dataclass(frozen=True)
class Normalisation:
    centre: float
    scale: float
    padding: float | None = None
    """The value of large constant regions, if there are any."""
    padded_share: float = 0.0

    def followed_by(self, other: "Normalisation") -> "Normalisation":
        centre = self.centre + other.centre * self.scale
        return replace(self, centre=float(centre), scale=float(self.scale * other.scale))

    def apply(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """(z, y, x) in deviations from the centre. Non-finite voxels and padding become 0."""
        result = np.subtract(values, self.centre, dtype=np.result_type(values.dtype, np.float32))
        result /= self.scale
        if not -LIMIT <= result.min() <= result.max() <= LIMIT:
            np.clip(np.nan_to_num(result, copy=False, posinf=0, neginf=0), -LIMIT, LIMIT, result)
        if self.padding is not None and (padded := values == self.padding).any():
            if values.dtype.kind != "f":
                # Among integers, real voxels take this value too, but not whole patches of them.
                patch = (1, 5, 5)
                padded = ndimage.maximum_filter(ndimage.minimum_filter(padded, patch), patch)
            result[padded] = 0
        return result.astype(np.float32, copy=False)


def measure(slices: list[NDArray[Any]]) -> Normalisation | None:
    """The mean and median absolute deviation of the slices' middles; None if they are constant.

    On a clean tomogram this is easymode's `global_mad`.
    """
    height, width = slices[0].shape
    middle = _middle(slices[0])
    stride = 1 + len(slices) * height * width // SAMPLE_VOXELS
    flats = [_flat_blocks(plane) for plane in slices]
    textured = [
        plane[middle][~_near(flat, plane.shape)[middle]][::stride]
        for plane, flat in zip(slices, flats, strict=True)
    ]
    values = _finite(textured)
    distance = np.abs(values - np.median(values)) if values.size else values
    if values.size and (scale := MAD_TO_DEVIATION * float(np.median(distance))) > 0:
        centre = values.mean(dtype=np.float64, where=distance < LIMIT * scale)
        return Normalisation(float(centre), scale, *_padding(slices, flats))
    # Noise-free drawings are flat nearly everywhere, and none of that is padding.
    values = _finite([plane.ravel()[::stride] for plane in slices])
    if not values.size or values.min() == values.max():
        return None
    return Normalisation(float(values.mean(dtype=float)), float(values.std(dtype=float)))


def measure_plainly(slices: list[NDArray[Any]], by_deviation: bool = False) -> Normalisation:
    """easymode's `local` and `global_std` rules, for values that are already clean."""
    values = np.stack([plane[_middle(plane)] for plane in slices])
    mad = 0 if by_deviation else np.median(np.abs(values - np.median(values)))
    scale = MAD_TO_DEVIATION * mad or values.std(dtype=float)
    return Normalisation(float(values.mean(dtype=float)), float(scale) + 1e-7)


def _middle(plane: NDArray[Any]) -> tuple[slice, ...]:
    margins = (min(int(0.2 * n), 64) for n in plane.shape)
    return tuple(slice(margin, n - margin) for margin, n in zip(margins, plane.shape, strict=True))


def _finite(parts: list[NDArray[Any]]) -> NDArray[Any]:
    values = np.concatenate(parts, dtype=np.result_type(parts[0].dtype, np.float32))
    finite = np.isfinite(values)
    return values if finite.all() else values[finite]


def _flat_blocks(plane: NDArray[Any]) -> NDArray[np.bool_]:
    rows, columns = (n // BLOCK for n in plane.shape)
    blocks = plane[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK)
    return np.asarray((blocks == blocks[:, :1, :, :1]).all(axis=1).all(axis=2))


def _near(blocks: NDArray[np.bool_], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """The voxels in or beside the chosen blocks, since padding seldom ends at a block's edge."""
    if not blocks.any():
        return np.zeros(shape, bool)
    grown = ndimage.maximum_filter(np.pad(blocks, (0, 1)), 3)
    return np.asarray(grown.repeat(BLOCK, 0).repeat(BLOCK, 1)[: shape[0], : shape[1]])


def _padding(
    slices: list[NDArray[Any]], flats: list[NDArray[np.bool_]]
) -> tuple[float | None, float]:
    corners = [
        plane[::BLOCK, ::BLOCK][: flat.shape[0], : flat.shape[1]][flat]
        for plane, flat in zip(slices, flats, strict=True)
    ]
    values, counts = np.unique(_finite(corners), return_counts=True)
    share = counts.max(initial=0) / max(1, sum(flat.size for flat in flats))
    return (float(values[counts.argmax()]), float(share)) if share >= 0.005 else (None, 0.0)
