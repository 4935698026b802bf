"""Flows that lead each pixel to the middle of its instance, as in Cellpose."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from tomoloop.ops.orient import Orientation, X, Y

STEPS, DOUBLINGS = 8, 4  # together they carry a pixel up to 128 steps
MOST_DIFFUSION = 200


def flows_of(instances: Tensor) -> Tensor:
    """From (batch, y, x) numbers to (batch, 2, y, x) unit vectors, up the slope of the heat that
    spreads from each instance's middle. Numbers below 1 are no instance."""
    padded = functional.pad(instances.long().clamp(min=0), (1, 1, 1, 1))
    width, flat = padded.shape[2], padded.flatten()
    flows = torch.zeros(len(flat), 2, device=flat.device)
    if len(pixels := flat.nonzero()[:, 0]):
        area = padded[0].numel()
        owner = (flat[pixels] * len(padded) + pixels // area).unique(return_inverse=True)[1]
        place = torch.stack([pixels % area // width, pixels % width], 1).float()
        source, reach = _middles(owner, place)

        # Pixels of other instances count as one cold pixel, after the last.
        slot = torch.full_like(flat, len(pixels)).index_copy_(
            0, pixels, torch.arange(len(pixels), device=flat.device)
        )
        shifts = torch.tensor(
            [y * width + x for y in (-1, 0, 1) for x in (-1, 0, 1)], device=flat.device
        )
        around = shifts[:, None] + pixels
        neighbours = slot[around].where(flat[around] == flat[pixels], len(pixels)).int().flatten()
        heat = torch.zeros(len(pixels) + 1, device=flat.device)
        for _ in range(min(MOST_DIFFUSION, int(1.5 * reach) + 3)):
            heat[source] += 1
            heat[:-1] = heat.index_select(0, neighbours).view(9, -1).mean(0)
        near = heat.index_select(0, neighbours).view(9, -1)
        slope = torch.stack([near[7] - near[1], near[5] - near[3]], 1)
        slope /= near.amax(0).clamp(min=1e-37)[:, None]
        flows[pixels] = functional.normalize(slope, dim=1, eps=1e-4)
    return flows.view(*padded.shape, 2)[:, 1:-1, 1:-1].movedim(-1, 1)


def _middles(owner: Tensor, place: Tensor) -> tuple[Tensor, float]:
    """Each instance's own pixel that is nearest to its centroid, and the largest radius."""
    sizes = owner.bincount()
    centroids = place.new_zeros(len(sizes), 2).index_add_(0, owner, place) / sizes[:, None]
    # The nudge breaks ties.
    distance = (place - centroids[owner] + place.new_tensor([0.011, 0.007])).norm(dim=1)
    least = distance.new_full((len(sizes),), torch.inf).scatter_reduce_(0, owner, distance, "amin")
    return (distance == least[owner]).nonzero()[:, 0], float(distance.max())


def turned_back(flows: Tensor, orientation: Orientation) -> Tensor:
    """(batch, 2, ...) vectors that were predicted on a turned image, in the original's axes."""
    signs = flows.new_tensor([-1 if axis in orientation.flips else 1 for axis in (Y, X)])
    return (flows.flip(1) if orientation.swap else flows) * signs.view(2, *[1] * (flows.ndim - 2))


def follow(flows: Tensor, foreground: Tensor, min_area: int) -> NDArray[np.int32]:
    """(batch, y, x) instances: the pixels whose paths end together."""
    _, height, width = foreground.shape
    vectors, pixels = flows.movedim(1, -1).reshape(-1, 2), foreground.flatten().nonzero()[:, 0]
    first = pixels - pixels % (height * width)
    place = torch.stack([(pixels - first) // width, pixels % width], 1).float()
    ends, limit = pixels, place.new_tensor([height - 1, width - 1])
    for _ in range(STEPS):
        place = torch.minimum(place + vectors[ends], limit).clamp_(min=0)
        rounded = place.round().long()
        ends = first + rounded[:, 0] * width + rounded[:, 1]
    # A pixel goes on as the one did where it has arrived, which doubles the path.
    for _ in range(DOUBLINGS if len(pixels) else 0):
        slot = torch.searchsorted(pixels, ends).clamp_(max=len(pixels) - 1)
        ends = ends[slot].where(pixels[slot] == ends, ends)

    sinks = np.zeros(foreground.shape, bool)
    sinks.flat[arrived := ends.cpu().numpy()] = True
    in_plane = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
    instances: NDArray[np.int32] = ndimage.label(
        ndimage.maximum_filter(sinks, (1, 2, 2)), in_plane
    )[0]
    owner = instances.flat[arrived]
    large = np.bincount(owner, minlength=1) >= min_area
    instances[:] = 0
    instances.flat[pixels.cpu().numpy()] = (large.cumsum() * large)[owner]
    return instances
