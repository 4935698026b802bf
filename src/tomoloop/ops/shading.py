"""Changes to a normalised (channels, z, y, x) crop that move nothing."""

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor

from tomoloop.geometry import Vector
from tomoloop.ops import optics
from tomoloop.ops.transfer import sent_to

DARK = -4.0  # deviations: the intensity that stands for no counts at all


def blur(image: Tensor, sigma: float) -> Tensor:
    """Within slices. A negative sigma adds the detail that blurring would take."""
    rows, columns = (
        sent_to(
            image.device, ndimage.gaussian_filter1d(np.eye(n), abs(sigma) + 1e-6, 0), image.dtype
        )
        for n in image.shape[2:]
    )
    blurred = rows @ image @ columns.T
    return blurred if sigma > 0 else 2 * image - blurred


def with_shot_noise(image: Tensor, size: float, source: torch.Generator) -> Tensor:
    """`size` is the noise's deviation where the image is 0."""
    gain = -DARK / size**2
    expected = (image - DARK).clamp_(min=0).mul_(gain)
    return image + (torch.poisson(expected, source) - expected) / gain


def turn_hue(image: Tensor, degrees: float) -> Tensor:
    """Turn the colours about the grey axis."""
    matrix = Rotation.from_rotvec(np.full(3, degrees / np.sqrt(3)), degrees=True).as_matrix()
    return torch.tensordot(sent_to(image.device, matrix, image.dtype), image, 1)


def widen_wedge(image: Tensor, tilt: float, voxel_size: Vector) -> Tensor:
    """Keep only what tilts of up to `tilt` degrees about y measure."""
    kz, _, kx = optics.frequencies(image.shape[1:])
    kept = optics.measured(kz / voxel_size[0], kx / voxel_size[2], (-tilt, tilt))
    spectrum = torch.fft.rfft2(image, dim=(1, 3)) * sent_to(image.device, kept)
    result: Tensor = torch.fft.irfft2(spectrum, (image.shape[1], image.shape[3]), dim=(1, 3))
    return result
