"""Training augmentation that keeps the missing wedge near z.

Images are (batch, 1, z, y, x) floats. Labels are (batch, features, z, y, x) bytes.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from tomoloop.geometry import Vector
from tomoloop.io.labels import IGNORE
from tomoloop.ops.orient import ORIENTATIONS, Orientation
from tomoloop.ops.rotate import offsets, sample

WARP_SHARE, BLUR_SHARE, NOISE_SHARE = 0.25, 0.2, 0.2
MAX_NOISE = 0.5  # in deviations of the tomogram
MAX_TURN, MAX_TILT = 22.5, 15.0  # degrees about z and about y
MAX_SCALE, MAX_CONTRAST, MAX_BRIGHTNESS = 1.1, 1.25, 0.3


def augment(
    images: Tensor, labels: Tensor, voxel_size: Vector, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    images, labels = reorient(images, labels, rng)
    chosen = np.flatnonzero(rng.random(len(images)) < WARP_SHARE).tolist()
    if chosen:
        extent = np.multiply(images.shape[2:], voxel_size)
        # Tilting would move most of a thin crop out of itself.
        thick = extent[0] >= extent[1:].max() / 3 and voxel_size[0] < 2 * voxel_size[2]
        matrices = np.stack([_random_matrix(rng, tilt=bool(thick)) for _ in chosen])
        images[chosen], labels[chosen] = warp(images[chosen], labels[chosen], matrices, voxel_size)
    degrade(images, rng)
    draws = rng.uniform(-1, 1, (2, len(images), 1, 1, 1, 1)).astype(np.float32)
    contrast, brightness = torch.from_numpy(draws).to(images.device)
    return images.mul_(MAX_CONTRAST**contrast).add_(MAX_BRIGHTNESS * brightness), labels


def degrade(images: Tensor, rng: np.random.Generator) -> None:
    """Blur or sharpen some crops within their slices, and add noise to some. In place."""
    for image in images:
        if rng.random() < BLUR_SHARE:
            blurred = functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
            image.lerp_(blurred, rng.uniform(-0.7, 1))
        if rng.random() < NOISE_SHARE:
            source = torch.Generator(image.device).manual_seed(int(rng.integers(2**31)))
            noise = torch.randn(image.shape, generator=source, device=image.device)
            image.add_(noise, alpha=rng.uniform(0, MAX_NOISE))


def reorient(images: Tensor, labels: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    turns = [ORIENTATIONS[i] for i in rng.integers(len(ORIENTATIONS), size=len(images))]
    if images.shape[-1] != images.shape[-2]:
        # Oblong crops stack only if all of them are turned, or none.
        turns = [Orientation(turn.flips, turns[0].swap) for turn in turns]
    images, labels = (
        torch.stack([turn.apply(crop) for turn, crop in zip(turns, batch, strict=True)])
        for batch in (images, labels)
    )
    return images, labels


def warp(
    images: Tensor, labels: Tensor, matrices: NDArray[np.float64], voxel_size: Vector
) -> tuple[Tensor, Tensor]:
    """Read each crop at `matrix @ position`, with positions as (z, y, x) Å from its middle.

    What comes from outside a crop is mirrored in the image and ignored in the labels.
    """
    shape = images.shape[2:]
    spacing = np.array(voxel_size)
    offset = offsets(matrices * spacing / spacing[:, None], shape, images.device)
    images = sample(images, offset)
    framed = functional.pad(labels, (1,) * 6, value=IGNORE)
    index = torch.zeros_like(offset[:, 0], dtype=torch.long)
    for axis, n in enumerate(shape):
        index = index * (n + 2) + (offset[:, axis] + (n / 2 + 1)).clamp_(0, n + 1).long()
    picked = framed.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, labels.shape[1], -1))
    return images, picked.view(labels.shape)


def _random_matrix(rng: np.random.Generator, tilt: bool) -> NDArray[np.float64]:
    turn, lean, zoom = rng.uniform(-1, 1, 3)
    # The vectors are (z, y, x), so scipy's "x" is our z.
    angles = turn * MAX_TURN, lean * MAX_TILT * tilt
    rotation = Rotation.from_euler("xy", angles, degrees=True).as_matrix()
    return np.asarray(rotation * MAX_SCALE ** (zoom * np.array([tilt, 1, 1])))
