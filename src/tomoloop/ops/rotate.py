"""Turning and resampling crops. Matrices act on (z, y, x) positions from a crop's middle."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from tomoloop.ops.transfer import sent_to

Matrix = NDArray[np.float64]

CUBE_ROTATIONS: Matrix = Rotation.create_group("O").as_matrix().round()


def rotate(cube: Tensor, matrix: Matrix) -> Tensor:
    """Read a (channels, n, n, n) cube at `matrix @ position`. Quarter turns are exact."""
    if np.count_nonzero(matrix) > 3:
        return sample(cube[None], offsets(matrix[None], cube.shape[1:], cube.device))[0]
    source = np.abs(matrix).argmax(0)
    reversed_axes = [1 + axis for axis in range(3) if matrix[source[axis], axis] < 0]
    return cube.permute(0, *(1 + source)).flip(reversed_axes)


def offsets(matrices: Matrix, shape: Any, device: torch.device) -> Tensor:
    """`matrix @ position` as (batch, 3, z, y, x). affine_grid is several times slower."""
    rows = sent_to(device, matrices, torch.float32)[..., None, None, None]
    z, y, x = (torch.arange(n, device=device) - (n - 1) / 2 for n in shape)
    return rows[:, :, 0] * z[:, None, None] + rows[:, :, 1] * y[:, None] + rows[:, :, 2] * x


def sample(images: Tensor, offset: Tensor) -> Tensor:
    """Interpolate linearly. Beyond its faces a crop is mirrored."""
    shape = images.shape[2:]
    grid = torch.stack([offset[:, axis] * (2 / shape[axis]) for axis in (2, 1, 0)], dim=-1)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
