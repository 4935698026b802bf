"""The segmentation loss, in two steps so that batches can be pooled: sums, then ratios."""

import torch
from torch import Tensor
from torch.nn import functional

from tomoloop.io.labels import FEATURE, IGNORE

# Columns of a tally. The first five give the loss; with the last two come precision and recall.
VOXELS, ENTROPY, TRUE, SOFT_FOUND, SOFT_HITS, FOUND, HITS = range(7)


def tally(logits: Tensor, labels: Tensor) -> Tensor:
    """(features, 7) sums over the supervised voxels of (batch, features, z, y, x) inputs."""
    return _Tally.apply(logits.float().flatten(2), labels.flatten(2))  # type: ignore[no-any-return]


class _Tally(torch.autograd.Function):
    """With a gradient by hand: autograd's many full-size temporaries cost a third of a CPU step."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, logits: Tensor, labels: Tensor) -> Tensor:
        supervised, true = (labels != IGNORE).float(), (labels == FEATURE).float()
        soft = logits.sigmoid().mul_(supervised)
        found = soft.round()
        entropy = functional.softplus(logits).mul_(supervised).addcmul_(logits, true, value=-1)
        ctx.save_for_backward(soft, true)
        terms = supervised, entropy, true, soft, soft * true, found, found * true
        return torch.stack([term.sum(2).sum(0) for term in terms], dim=1)

    @staticmethod
    def backward(
        ctx: torch.autograd.function.BackwardCFunction, *grads: Tensor
    ) -> tuple[Tensor, None]:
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
