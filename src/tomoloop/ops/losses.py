"""The segmentation loss, in two steps so that batches can be pooled: sums, then ratios."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tomoloop.errors import TomoloopError
from tomoloop.io.labels import FEATURE, IGNORE
from tomoloop.ops.transfer import sent_to
from tomoloop.settings.training import ClassLossSettings, LossSettings

# Columns of a tally. The last two are there only if the loss needs them.
VOXELS, ENTROPY, TRUE, SOFT_FOUND, SOFT_HITS, FOUND, HITS, FOCAL, SQUARED_LOGITS = range(9)


def probabilities(logits: Tensor, exclusive: bool) -> Tensor:
    """Exclusive classes compete with each other, and with a background whose logit is 0."""
    return _with_background(logits).softmax(1)[:, 1:] if exclusive else logits.sigmoid()


def _with_background(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits[:, :1]), logits], dim=1)


def class_weights(settings: ClassLossSettings, classes: Sequence[str]) -> Tensor:
    if unknown := [name for name in settings.class_weights if name not in classes]:
        raise TomoloopError(
            f"--class-weights names {unknown[0]}, but the classes are {', '.join(classes)}."
        )
    weights = torch.tensor([float(settings.class_weights.get(name, 1)) for name in classes])
    if not weights.any():
        raise TomoloopError("--class-weights are all 0, which leaves nothing to learn.")
    return weights


class Loss:
    """A class's weight scales its Dice loss, and the cross-entropy and focal loss of its voxels."""

    def __init__(
        self, settings: LossSettings, features: Sequence[str], exclusive: bool = False
    ) -> None:
        self.settings, self.exclusive = settings, exclusive
        self.weights = class_weights(settings, features)
        self.plain = not (exclusive or settings.changed("focal", "logit_penalty", "class_weights"))

    def tally(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(features, columns) sums over the supervised voxels of (batch, features, ...) inputs."""
        logits, labels = logits.float().flatten(2), labels.flatten(2)
        if self.plain:
            return _Tally.apply(logits, labels)
        true, supervised = labels == FEATURE, labels != IGNORE
        weight = true * sent_to(logits.device, self.weights)[:, None]
        if self.exclusive:
            # A voxel that is none of the classes that it has labels for may be any of the others.
            logs, named = _with_background(logits).log_softmax(1), true.any(1, keepdim=True)
            possible = torch.cat([~named, true | ~(supervised | named)], dim=1)
            right = logs.masked_fill(~possible, -torch.inf).logsumexp(1, keepdim=True)
            soft, found = logs[:, 1:].exp(), logs[:, 1:] == logs.amax(1, keepdim=True)
            weight = weight.amax(1, keepdim=True) + ~named
        else:
            right = torch.nn.functional.logsigmoid(logits.where(true, -logits))
            soft, found, weight = logits.sigmoid(), logits > 0, weight + ~true
        entropy = -right * weight
        focal = entropy * (1 - right.exp()).clamp(min=1e-6) ** self.settings.focal_gamma
        columns = (
            supervised,
            entropy,
            true,
            soft,
            soft * true,
            found,
            found & true,
            focal,
            logits**2,
        )
        return torch.stack([(c * supervised).sum(2).sum(0).float() for c in columns], dim=1)

    def __call__(self, sums: Tensor) -> Tensor:
        """Averaged over the features that were supervised anywhere."""
        settings, voxels, weights = (
            self.settings,
            sums[:, VOXELS],
            sent_to(sums.device, self.weights),
        )
        summed = settings.bce * sums[:, ENTROPY]
        if not self.plain:
            summed = summed + settings.focal * sums[:, FOCAL]
            summed = summed + settings.logit_penalty * sums[:, SQUARED_LOGITS]
        shared, both = 2 * sums[:, SOFT_HITS], sums[:, SOFT_FOUND] + sums[:, TRUE]
        each = summed / voxels.clamp(min=1) + settings.dice * weights * (
            1 - (shared + 1) / (both + 1)
        )
        loss = each.sum() / (voxels > 0).sum().clamp(min=1)
        if settings.generalised_dice:
            # A feature that is absent counts like the largest one, or it would outweigh them all.
            true = sums[:, TRUE].detach()
            inverse = weights / true.where(true > 0, true.max().clamp(min=1)) ** 2
            overlap = (inverse * shared).sum() / (inverse * both).sum().clamp(min=1e-20)
            loss = loss + settings.generalised_dice * (1 - overlap)
        return loss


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


def precision_recall(sums: Tensor) -> tuple[Tensor, Tensor]:
    """For each feature at a threshold of 0.5. NaN for a feature that no label shows."""
    recall = sums[:, HITS] / sums[:, TRUE]
    precision = sums[:, HITS] / sums[:, FOUND].clamp(min=1)
    return precision.where(sums[:, TRUE] > 0, torch.nan), recall
