"""The one or two maps of a tomogram, as the channels of what a denoiser reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from tomoloop.engine.tiling import read_padded
from tomoloop.errors import TomoloopError
from tomoloop.events import Notice
from tomoloop.geometry import Region, Shape
from tomoloop.io.models import ModelCard
from tomoloop.io.volume import Volume, require_same_shape
from tomoloop.ops import optics
from tomoloop.ops.normalise import SAMPLE_SLICES
from tomoloop.ops.resample import Resampler
from tomoloop.settings import ReadSettings
from tomoloop.settings.denoising import Microscope
from tomoloop.tasks.tomogram import Tomogram

SAME_NOISE, SHARED_NOISE = 0.95, 0.6  # correlations of the finest detail
OTHER_SCALE = 0.15
BIN = 4
SIGNIFICANT = 3.0  # standard errors


@dataclass(frozen=True)
class Maps:
    """Never resampled: that would correlate the noise, which a denoiser then takes for signal."""

    tomograms: tuple[Tomogram, ...]
    kernel: NDArray[np.float32] | None = None
    """A filter for all that is read."""

    @classmethod
    def of(cls, volumes: Sequence[Volume], fixes: ReadSettings) -> Self:
        for volume in volumes:
            require_same_shape(volume, volumes[0])
            if len(volume.channels) > 1:
                raise TomoloopError(f"{volume} has several channels. Denoise each by itself.")
        return cls(tuple(Tomogram(volume, fixes) for volume in volumes))

    @property
    def volume(self) -> Volume:
        return self.tomograms[0].volume

    @property
    def shape(self) -> Shape:
        return self.volume.shape

    @property
    def back(self) -> Resampler:
        return Resampler(self.shape, self.shape)

    @property
    def apix(self) -> float:
        if self.volume.voxel_size is None:
            raise TomoloopError(
                f"{self.volume} has no voxel size, which CTF correction needs. "
                "Give it with --override-header-apix."
            )
        return self.volume.voxel_size[2]

    def flipped(self, defocus: float | None, microscope: Microscope) -> Self:
        if not defocus or microscope.phase_flipped:
            return self
        return replace(self, kernel=optics.phase_flip_kernel(self.apix, defocus, microscope))

    def read(self, region: Region) -> Tensor:
        if self.kernel is None:
            return torch.cat([tomogram.read(region) for tomogram in self.tomograms])
        reach = len(self.kernel) // 2
        window = region.grown(reach)
        size = [fft.next_fast_len(n, real=True) for n in window.shape]
        spectrum = torch.fft.rfftn(read_padded(replace(self, kernel=None), window, window), size)
        spectrum *= torch.fft.rfftn(torch.from_numpy(self.kernel), size)
        filtered: Tensor = torch.fft.irfftn(spectrum, size)
        return filtered[Region.of(region.shape, (2 * reach,) * 3).index]

    def notices(self) -> Iterator[Notice]:
        for tomogram in self.tomograms:
            yield from tomogram.notices()

    def other_scale(self, card: ModelCard) -> Iterator[Notice]:
        own = self.volume.voxel_size
        if card.apix and own and abs(own[2] / card.apix - 1) > OTHER_SCALE:
            yield Notice(
                f"{self.volume.name} stays at its own {own[2]:.4g} Å, while {card.title} is "
                f"trained at {card.apix:.4g} Å. A model for this size alone would do better.",
                warning=True,
            )

    def planes(self) -> Tensor:
        """(maps, slices, y, x): a sample of the slices."""
        depth, height, width = self.shape
        size = (1, min(height, 1024), min(width, 1024))
        heights = np.linspace(0, depth - 1, min(SAMPLE_SLICES, depth))
        regions = [Region.around((z, height // 2, width // 2), size) for z in heights]
        return torch.cat([replace(self, kernel=None).read(region) for region in regions], dim=1)

    def check_halves(self) -> Iterator[Notice]:
        """They must show one specimen, each with noise of its own."""
        first, second = (tomogram.volume for tomogram in self.tomograms)
        sizes = first.voxel_size, second.voxel_size
        if all(sizes) and not np.allclose(*sizes, rtol=0.01):  # type: ignore[arg-type]
            raise TomoloopError(f"{first} and {second} differ in voxel size. Check the pair.")
        planes = self.planes()
        if min(planes.shape[2:]) < 4 * BIN:
            return
        finest = _correlation(planes.diff(2, dim=2).diff(2, dim=3))
        if finest > SAME_NOISE:
            raise TomoloopError(
                f"{first} and {second} have the same noise, so they are not two halves. "
                "Reconstruct one from the even frames or tilts, and one from the odd."
            )
        if self.require_one_specimen(planes) < 0:
            raise TomoloopError(f"{first} and {second} have opposite contrast. Check the pair.")
        if finest > SHARED_NOISE:
            yield Notice(
                f"{first} and {second} agree down to the finest detail ({finest:.2f}). If one "
                "holds the other's frames too, the noise that they share will stay.",
                warning=True,
            )

    def require_one_specimen(self, planes: Tensor) -> float:
        """Returns the correlation of the two maps' coarse detail."""
        coarse = torch.nn.functional.avg_pool2d(planes, BIN, ceil_mode=True)
        detail = coarse[..., 2:] - coarse[..., :-2]
        correlation, count = _correlation(detail), detail[0].numel()
        # Neighbouring slices and bins are far from independent.
        if abs(correlation) < min(0.1, 2 * SIGNIFICANT / np.sqrt(max(1, count))):
            first, second = (tomogram.volume for tomogram in self.tomograms)
            raise TomoloopError(
                f"{first} and {second} do not show the same specimen (correlation "
                f"{correlation:.3f}). Check that they belong together, and lie on one grid."
            )
        return correlation


def _correlation(pair: Tensor) -> float:
    return float(torch.corrcoef(pair.flatten(1))[0, 1])
