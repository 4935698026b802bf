"""The loss and scores of tasks that give each item one class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tomoloop.engine.batch import BatchResult
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Written
from tomoloop.io.confusion import SUFFIX, Confusion
from tomoloop.io.documents import write_table
from tomoloop.ops.losses import class_weights
from tomoloop.settings.training import ClassLossSettings

SMOOTHING = 0.1


class Scorer:
    """A tally is the summed loss, followed by the counts of the confusion matrix."""

    def __init__(self, settings: ClassLossSettings, classes: Sequence[str]) -> None:
        self.classes, self.penalty = list(classes), settings.logit_penalty
        self.weights = class_weights(settings, classes)
        self._validating, self._latest = False, torch.empty(0)

    def tally(self, logits: Tensor, labels: Tensor, training: bool) -> Tensor:
        """Logits are (batch, classes), or (batch, classes, members) for an ensemble."""
        logits, count = _by_member(logits), len(self.classes)
        each = labels[:, None].expand(-1, logits.shape[2])
        losses = functional.cross_entropy(logits, each, reduction="none", label_smoothing=SMOOTHING)
        penalty = self.penalty * logits.square().mean((1, 2))
        loss = losses.mean(1) * self.weights.to(logits)[labels] + penalty
        counts = (labels * count + probabilities(logits).argmax(1)).bincount(minlength=count**2)
        self._validating = not training
        return torch.cat([loss.sum()[None], counts])

    def loss(self, tally: Tensor) -> Tensor:
        return tally[0] / tally[1:].sum()

    def metrics(self, tally: Tensor) -> dict[str, float]:
        self._latest = tally
        return {"accuracy": self._confusion(tally[1:]).accuracy}

    def save_confusion(self, weights: Path) -> None:
        """Of the validation that these weights have just had, which is scored last."""
        if self._validating:
            self._confusion(self._latest[1:]).write(weights.with_suffix(SUFFIX))

    def _confusion(self, counts: Tensor) -> Confusion:
        return Confusion(self.classes, counts.long().view(len(self.classes), -1).cpu().numpy())


def probabilities(logits: Tensor) -> Tensor:
    return _by_member(logits).softmax(1).mean(2)


def _by_member(logits: Tensor) -> Tensor:
    return logits.float().view(*logits.shape[:2], -1)


def require_classes(labels: Sequence[str], where: object) -> list[str]:
    if len(classes := sorted(set(labels))) < 2:
        raise TomoloopError(f"{where} has {len(classes)} classes. A classifier needs at least two.")
    return classes


def prediction_row(
    file: object, classes: Sequence[str], chances: NDArray[np.floating]
) -> dict[str, object]:
    each = {f"p_{name}": p for name, p in zip(classes, chances.tolist(), strict=True)}
    return {"file": str(file), "label": classes[int(chances.argmax())], **each}


def write_predictions(
    table: Path, rows: Sequence[dict[str, object]], result: BatchResult
) -> Job[None]:
    """One table for a whole batch, which joins the batch's results."""
    write_table(table, rows)
    written = Written(table.name, (table,))
    result.written.append(written)
    yield written
