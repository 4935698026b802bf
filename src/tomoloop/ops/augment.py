"""Training augmentation that keeps the missing wedge near z.

Images are (batch, channels, z, y, x) floats. Labels are (batch, features, z, y, x) integers.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from tomoloop.geometry import Vector
from tomoloop.io.labels import IGNORE
from tomoloop.ops import shading
from tomoloop.ops.orient import Orientation, X, Y, Z
from tomoloop.ops.rotate import Matrix, offsets, sample
from tomoloop.ops.transfer import sent_to
from tomoloop.settings.augmentation import AugmentSettings, Chance, ReflectionSettings

NEVER = Chance(0, (0, 0))
THINNEST_WEDGE = 8  # slices


class Dice:
    """Decides, for one batch, which crops get which augmentation, and how much of it."""

    def __init__(self, settings: ReflectionSettings, rngs: Sequence[np.random.Generator]) -> None:
        """Each crop has a generator of its own, so it does not depend on the rest of the batch."""
        self.rngs = rngs
        self.active = [rng.random() < settings.aug_fraction * settings.augment for rng in rngs]

    def throw(self, chance: Chance) -> Iterator[tuple[int, float]]:
        """The crops that are chosen, each with a value from the range."""
        for index, rng in enumerate(self.rngs):
            if self.active[index] and rng.random() < chance.share:
                yield index, rng.uniform(*chance.range or (0, 1))

    def reflections(self, settings: ReflectionSettings) -> list[set[int]]:
        chances = list(zip((Z, Y, X), settings.reflections, strict=True))
        return [
            {axis for axis, chance in chances if active and rng.random() < chance}
            for active, rng in zip(self.active, self.rngs, strict=True)
        ]

    def source(self, index: int, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(int(self.rngs[index].integers(2**31)))


def augment(
    images: Tensor,
    labels: Tensor,
    settings: AugmentSettings,
    dice: Dice,
    voxel_size: Vector = (1, 1, 1),
    planar: bool = False,
    outside: int = IGNORE,
) -> tuple[Tensor, Tensor]:
    """Labels that come from outside a crop get the value `outside`."""
    if images.shape[2] >= THINNEST_WEDGE:
        for index, tilt in dice.throw(getattr(settings, "aug_wedge", NEVER)):
            images[index] = shading.widen_wedge(images[index], tilt, voxel_size)
    turns = _orientations(settings, dice, images.shape[2:])
    images, labels = (
        torch.stack([turn.apply(crop) for turn, crop in zip(turns, batch, strict=True)])
        for batch in (images, labels)
    )
    extent = np.multiply(images.shape[2:], voxel_size)
    # Tilting would move most of a thin crop out of itself.
    thick = extent[0] >= extent[1:].max() / 3 and voxel_size[0] < 2 * voxel_size[2]
    matrices = np.stack([_matrix(settings, rng, bool(thick) and not planar) for rng in dice.rngs])
    if len(moved := np.flatnonzero((matrices != np.eye(3)).any((1, 2)) & dice.active)):
        chosen = sent_to(images.device, moved)
        warped = warp(images[chosen], labels[chosen], matrices[moved], voxel_size, outside)
        images[chosen], labels[chosen] = warped
    _shade(images, settings, dice)
    return images, labels


def _orientations(settings: AugmentSettings, dice: Dice, shape: torch.Size) -> list[Orientation]:
    flips, swapped = dice.reflections(settings), set()
    for index, _ in dice.throw(settings.aug_rot90):
        # Oblong crops would no longer stack after a quarter turn.
        quarters = dice.rngs[index].integers(4) & (3 if shape[1] == shape[2] else 2)
        flips[index] ^= [set(), {Y}, {Y, X}, {X}][quarters]
        swapped |= {index} if quarters % 2 else set()
        # Turning a single slice over would mirror it.
        if shape[0] > 1 and dice.rngs[index].random() < 0.5:
            flips[index] ^= {Z, X}
    return [Orientation(tuple(axes), index in swapped) for index, axes in enumerate(flips)]


def _matrix(settings: AugmentSettings, rng: np.random.Generator, thick: bool) -> Matrix:
    """One throw decides all of these, so that as few crops as possible are resampled."""
    throw = rng.random()

    def amount(chance: Chance, neutral: float) -> float:
        return rng.uniform(*chance.range) if chance.range and throw < chance.share else neutral

    tilt = amount(getattr(settings, "aug_rot_xz_yz", NEVER), 0) * thick
    zoom = amount(settings.aug_scale, 1) * np.array(
        [amount(settings.aug_stretch, 1) for _ in "zyx"]
    )
    matrix = np.diag(1 / zoom ** np.array([thick, 1, 1]))
    matrix[2, 1] = np.tan(np.radians(amount(settings.aug_shear, 0)))
    if any(angles := (amount(settings.aug_rot_xy, 0), tilt)):
        # The vectors are (z, y, x), so scipy's "x" is our z.
        matrix = Rotation.from_euler("xy", angles, degrees=True).as_matrix() @ matrix
    return np.asarray(matrix)


def _shade(images: Tensor, settings: AugmentSettings, dice: Dice) -> None:
    for index, sigma in dice.throw(settings.aug_blur):
        images[index] = shading.blur(images[index], sigma)
    for index, size in dice.throw(settings.aug_poisson):
        images[index] = shading.with_shot_noise(
            images[index], size, dice.source(index, images.device)
        )
    for index, size in dice.throw(settings.aug_noise):
        source = dice.source(index, images.device)
        noise = torch.randn(images.shape[1:], generator=source, device=images.device)
        images[index].add_(noise, alpha=size)
    if images.shape[1] == 3:
        for index, degrees in dice.throw(settings.aug_hue):
            images[index] = shading.turn_hue(images[index], degrees)
        for index, factor in dice.throw(settings.aug_saturation):
            images[index].lerp_(images[index].mean(0), 1 - factor)
    for index, factor in dice.throw(settings.aug_contrast):
        images[index].mul_(factor)
    for index, offset in dice.throw(settings.aug_brightness):
        images[index].add_(offset)


def warp(
    images: Tensor,
    labels: Tensor,
    matrices: NDArray[np.float64],
    voxel_size: Vector,
    outside: int = IGNORE,
) -> tuple[Tensor, Tensor]:
    """Read each crop at `matrix @ position`, with positions as (z, y, x) Å from its middle.

    What comes from outside a crop is mirrored in the image.
    """
    shape, spacing = images.shape[2:], np.array(voxel_size)
    offset = offsets(matrices * spacing / spacing[:, None], shape, images.device)
    framed = functional.pad(labels, (1,) * 6, value=outside)
    index = torch.zeros_like(offset[:, 0], dtype=torch.long)
    for axis, n in enumerate(shape):
        index = index * (n + 2) + (offset[:, axis] + (n / 2 + 1)).clamp_(0, n + 1).long()
    picked = framed.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, labels.shape[1], -1))
    return sample(images, offset), picked.view(labels.shape)
