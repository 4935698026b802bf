"""Holding the encoder fixed, and choosing when to free it."""

from collections.abc import Sequence

import numpy as np

from tomoloop.engine.optimiser import default_rate, schedule
from tomoloop.events import Epoch
from tomoloop.io.runs import RunState
from tomoloop.settings import LoopSettings


def is_frozen(settings: LoopSettings, state: RunState) -> bool:
    return settings.freeze == "always" or (settings.freeze == "first" and not state.unfrozen_at)


def time_to_unfreeze(settings: LoopSettings, history: Sequence[Epoch], fraction: float) -> bool:
    if fraction >= settings.unfreeze_latest:
        return True
    window = settings.unfreeze_window
    if fraction < settings.unfreeze_earliest or len(history) < 2 * window:
        return False
    losses = [epoch.training["loss"] for epoch in history[-2 * window :]]
    before, now = np.mean(losses[:window]), np.mean(losses[window:])
    return bool(before - now < settings.unfreeze_gain * abs(before))


def learning_rate(settings: LoopSettings, state: RunState, fraction: float) -> float:
    """The second phase has a schedule of its own, over what is left of the budget."""
    start, step = settings.lr_start or default_rate(settings.optimiser), state.step
    if state.unfrozen_at:
        first_step, spent = state.unfrozen_at
        start, step = min(start, settings.lr_unfrozen), step - first_step
        fraction = max(0, fraction - spent) / (1 - spent)
    return schedule(settings.schedule, start, min(start, settings.lr_end), step, fraction)
