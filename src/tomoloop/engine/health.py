"""What a run's history says about its health."""

from collections.abc import Sequence

from tomoloop.events import Epoch

FEWEST_STEPS = 200  # before which a network may well find nothing yet
OVERFIT_EPOCHS, OVERFIT_MARGIN = 5, 0.1


def epochs_at_zero(history: Sequence[Epoch], score: str | None) -> int:
    """How many of the latest epochs scored nothing, in validation if there is any."""
    count = 0
    for epoch in reversed(history):
        if not (epoch.validation or epoch.training).get(score or "", 1) <= 0:
            break
        count += 1
    return count


def overfitting_since(history: Sequence[Epoch]) -> Epoch | None:
    """The epoch after which the validation loss rose for good, while the training loss fell."""
    scored = [epoch for epoch in history if epoch.validation]
    if len(scored) <= OVERFIT_EPOCHS:
        return None
    best = min(scored, key=lambda epoch: epoch.validation["loss"])
    drifted = all(
        epoch.validation["loss"] > (1 + OVERFIT_MARGIN) * best.validation["loss"]
        and epoch.training["loss"] < best.training["loss"]
        for epoch in scored[-OVERFIT_EPOCHS:]
    )
    return best if drifted else None
