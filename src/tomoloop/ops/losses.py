"""The segmentation loss, in two steps so that batches can be pooled: sums, then ratios."""

from typing import Any

import torch
from torch import Tensor

from tomoloop.io.labels import FEATURE, IGNORE

# Columns of a tally. The first five give the loss; with the last two come precision and recall.
VOXELS, ENTROPY, TRUE, SOFT_FOUND, SOFT_HITS, FOUND, HITS = range(7)


def tally(logits: Tensor, labels: Tensor) -> Tensor:
    """(features, 7) sums over the supervised voxels of (batch, features, z, y, x) inputs."""
    return _Tally.apply(logits.float().flatten(2), labels.flatten(2))


class _Tally(torch.autograd.Function):
    """With a gradient by hand: autograd's many full-size temporaries cost a third of a CPU step."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor) -> Tensor:
        # Comparisons are several times slower than these bit tests.
        true, supervised = (labels & FEATURE).float(), (~labels & IGNORE).float().div_(IGNORE)
        soft = logits.sigmoid().mul_(supervised)
        ctx.save_for_backward(soft, true)

        def total(values: Tensor) -> Tensor:
            return values.sum(2).sum(0)

        sums = {VOXELS: total(supervised), TRUE: total(true), SOFT_FOUND: total(soft)}
        scratch = supervised
        sums[SOFT_HITS] = total(torch.mul(soft, true, out=scratch))
        sums[HITS] = total(scratch.round_())
        sums[FOUND] = total(torch.round(soft, out=scratch))
        right = torch.add(soft, true, out=scratch).sub_(1).abs_()
        sums[ENTROPY] = -total(right.clamp_(min=1e-7).log_())
        return torch.stack([sums[column] for column in sorted(sums)], dim=1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        soft, true = ctx.saved_tensors
        weight = grads[0].T[..., None]
        slope = torch.addcmul(soft, soft, soft, value=-1)
        slope *= torch.addcmul(weight[SOFT_FOUND], true, weight[SOFT_HITS])
        return slope.addcmul_(soft - true, weight[ENTROPY]), None


def bce_dice(sums: Tensor, bce: float, dice: float) -> Tensor:
    """The weighted loss, averaged over the features that were supervised anywhere."""
    entropy = sums[:, ENTROPY] / sums[:, VOXELS].clamp(min=1)
    overlap = (2 * sums[:, SOFT_HITS] + 1) / (sums[:, SOFT_FOUND] + sums[:, TRUE] + 1)
    return (bce * entropy + dice * (1 - overlap)).sum() / (sums[:, VOXELS] > 0).sum().clamp(min=1)


def precision_recall(sums: Tensor) -> tuple[Tensor, Tensor]:
    """For each feature at a threshold of 0.5. NaN for a feature that no label shows."""
    recall = sums[:, HITS] / sums[:, TRUE]
    precision = sums[:, HITS] / sums[:, FOUND].clamp(min=1)
    return precision.where(sums[:, TRUE] > 0, torch.nan), recall
