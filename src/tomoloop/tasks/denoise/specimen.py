"""Where in a tomogram the specimen lies, on a coarse grid of cells."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.io.arrays import Voxels
from tomoloop.io.labels import LabelVolume
from tomoloop.io.volume import Volume

CELL = (4, 16, 16)
BIN = 4


def detect(data: Voxels) -> NDArray[np.bool_]:
    """The cells whose coarse detail varies more than that of ice and vacuum."""
    depth, height, width = data.shape
    variances = []
    for z in range(0, depth, CELL[0]):
        plane = torch.from_numpy(data[Region.of((1, height, width), (z, 0, 0)).index]).float()
        coarse = functional.avg_pool2d(plane[None], BIN, ceil_mode=True)
        mean, square = (
            functional.avg_pool2d(power, CELL[1] // BIN, ceil_mode=True)[0, 0]
            for power in (coarse, coarse**2)
        )
        variances.append((square - mean**2).clamp(min=0).numpy())
    variance = np.stack(variances)
    # Padding does not vary at all, and would make vacuum look like specimen.
    varied = variance > 1e-6
    if not varied.any():
        return ~varied
    level = ndimage.gaussian_filter(
        np.log(np.where(varied, variance, np.median(variance[varied]))), 1.5
    )
    return np.asarray(varied & (level >= np.percentile(level[varied], (5, 80)).mean()))


def from_mask(mask: Volume, like: Volume) -> NDArray[np.bool_]:
    labels = LabelVolume.read(mask, like).volume.data
    middles = [
        np.minimum(np.arange(0, n, c) + c // 2, n - 1)
        for n, c in zip(like.shape, CELL, strict=True)
    ]
    inside = np.stack([np.asarray(labels[int(z)])[np.ix_(*middles[1:])] != 0 for z in middles[0]])
    if not inside.any():
        raise TomoloopError(f"{mask} marks next to nothing. Give a mask of the whole specimen.")
    return inside
