"""A tomogram as networks see it. Training and prediction both read through this one class."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tomoloop.errors import TomoloopError
from tomoloop.events import Notice
from tomoloop.geometry import Region, Vector, format_shape
from tomoloop.io.arrays import Computed, release
from tomoloop.io.volume import Volume
from tomoloop.ops.normalise import SAMPLE_SLICES, Normalisation, measure, measure_plainly
from tomoloop.ops.resample import SAME_SCALE, Kernel, Resampler, resampled_shape
from tomoloop.settings import ReadSettings

# Beyond these a header is far likelier to be wrong than a model to be of use.
MAX_ENLARGEMENT, MAX_REDUCTION = 64, 4096
EASYMODE_SAME_SCALE = 0.05
# Colours mean the same in every image, unlike the intensities of a tomogram.
COLOUR = Normalisation(160, 60)
BLANK = Normalisation(0, np.inf)


def with_true_voxel_size(volume: Volume, settings: ReadSettings) -> Volume:
    return volume.with_voxel_size(settings.override_header_apix)


def upright(volume: Volume, settings: ReadSettings) -> Volume:
    return volume.turned_about_x() if settings.rotate_x else volume


class Tomogram:
    """Corrected and normalised as a whole. `at` gives a view that is resampled as it is read."""

    def __init__(self, volume: Volume, settings: ReadSettings) -> None:
        self.volume = volume = upright(with_true_voxel_size(volume, settings), settings)
        self.shape = self.native_shape = volume.shape
        self.voxel_size = volume.voxel_size
        self.kernels: tuple[Kernel, Kernel] = ("cubic", "linear")
        self._channels = volume.channels or (volume.data,)
        found = [
            COLOUR if volume.in_colour else measure(Volume(one).sample(SAMPLE_SLICES))
            for one in self._channels
        ]
        if not any(found):
            raise TomoloopError(f"{volume} is constant, or not finite. Check its reconstruction.")
        sign = -1 if settings.invert else 1
        filled = (one or BLANK for one in found)
        self.normalisations = [replace(one, scale=sign * one.scale) for one in filled]

    @property
    def normalisation(self) -> Normalisation:
        """Of a grey volume."""
        return self.normalisations[0]

    def at(self, voxel_size: Vector | None, as_easymode: bool = False) -> Self:
        volume, view = self.volume, copy.copy(self)
        view.kernels = ("cubic spline", "linear spline") if as_easymode else ("cubic", "linear")
        tolerance = EASYMODE_SAME_SCALE if as_easymode else SAME_SCALE
        if voxel_size and not volume.voxel_size:
            raise TomoloopError(
                f"{volume} has no voxel size, so it cannot be brought to {voxel_size[2]:g} Å. "
                "Give its voxel size with --override-header-apix."
            )
        view.voxel_size = voxel_size
        view.shape = resampled_shape(volume.shape, volume.voxel_size, voxel_size, tolerance)
        if not 1 / MAX_REDUCTION < np.divide(view.shape, volume.shape).prod() <= MAX_ENLARGEMENT:
            raise TomoloopError(
                f"{volume} would be {view._resampling()}, so its voxel size is probably wrong. "
                "Give the true one with --override-header-apix."
            )
        return view

    def standardised(self) -> Self:
        """A view with unit standard deviation after resampling: easymode's `global_std`."""
        if self.volume.in_colour:
            return self

        def of(channel: int) -> Normalisation:
            planes = Computed(self.shape, np.float32, lambda part: self.read(part)[channel].numpy())
            return measure_plainly(Volume(planes).sample(SAMPLE_SLICES), True)

        return self.normalised(
            *(own.followed_by(of(n)) for n, own in enumerate(self.normalisations))
        )

    def standardised_whole(self, margin: int) -> Self:
        """By the deviation of all of it, mirrored out by `margin`, as easymode denoises."""
        z, y, x = (
            torch.from_numpy(
                np.bincount(np.pad(np.arange(n), margin, "reflect")) / (n + 2 * margin)
            )
            for n in self.shape
        )
        mean = square = 0.0
        for slab in Region.of(self.shape).slabs():
            values, weights = self.read(slab)[0].double(), z[slab.start[0] : slab.stop[0]]
            mean += float(values @ x @ y @ weights)
            square += float(values.square_() @ x @ y @ weights)
        found = Normalisation(mean, np.sqrt(square - mean**2))
        return self.normalised(self.normalisation.followed_by(found))

    def normalised(self, *normalisations: Normalisation) -> Self:
        view = copy.copy(self)
        view.normalisations = list(normalisations)
        return view

    def read(self, region: Region) -> Tensor:
        """(channels, z, y, x) values of a region inside `shape`."""
        return Resampler(self.native_shape, self.shape, self.kernels[0]).read(
            self._read_native, region
        )

    @property
    def back(self) -> Resampler:
        return Resampler(self.shape, self.native_shape, self.kernels[1])

    def to_native(self, region: Region) -> Region:
        """The file's voxels that a region of the resampled grid covers."""
        return region.scaled(np.divide(self.native_shape, self.shape)) & Region.of(
            self.native_shape
        )

    def from_native(self, region: Region) -> Region:
        return region.scaled(np.divide(self.shape, self.native_shape)) & Region.of(self.shape)

    def _read_native(self, region: Region) -> Tensor:
        channels = []
        for data, normalisation in zip(self._channels, self.normalisations, strict=True):
            channels.append(np.ascontiguousarray(normalisation.apply(data[region.index])))
            release(data)
        return torch.from_numpy(np.stack(channels) if channels[1:] else channels[0][None])

    def resampling_notice(self) -> Iterator[Notice]:
        if self.shape != self.native_shape:
            yield Notice(f"{self.volume.name} is {self._resampling()}.")

    def notices(self) -> Iterator[Notice]:
        """What is unusual about it. This reads every voxel."""
        name, data = self.volume.name, self.volume.data
        if self.volume.thin_along_y:
            yield Notice(
                f"{name} is {format_shape(self.native_shape)}, thin along y and not along z. "
                "If y and z are exchanged, turn it with --rotate-x.",
                warning=True,
            )
        if share := self.normalisation.padded_share:
            yield Notice(f"{name}: about {share:.0%} is constant padding, treated as empty.")
        bad = 0
        for slab in Region.of(self.native_shape).slabs() if data.dtype.kind == "f" else ():
            bad += slab.size - int(np.count_nonzero(np.isfinite(data[slab.index])))
            release(data)
        if bad:
            yield Notice(f"{name}: {bad} NaN or infinite voxels are set to the mean.", warning=True)

    def _resampling(self) -> str:
        assert self.volume.voxel_size
        assert self.voxel_size
        return (
            f"resampled from {self.volume.voxel_size[2]:.4g} Å ({format_shape(self.native_shape)}) "
            f"to {self.voxel_size[2]:.4g} Å ({format_shape(self.shape)})"
        )


def common_voxel_size(
    sizes: Iterable[Vector | None], apix: float | None = None, apix_z: float | None = None
) -> Vector | None:
    """What was asked for or else, of the tomograms' own, the middle one."""
    if apix:
        return apix_z or apix, apix, apix
    known = sorted((size for size in sizes if size), key=lambda size: size[::-1])
    if not known:
        return (apix_z, apix_z, apix_z) if apix_z else None
    z, _, x = known[len(known) // 2]
    return apix_z or z, x, x
