"""The one training loop: a generator of events that never looks inside a batch."""

import math
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tomoloop.engine import health, mail, phases
from tomoloop.engine.devices import Device, is_out_of_memory
from tomoloop.engine.launch import team_for
from tomoloop.engine.optimiser import Optimiser
from tomoloop.engine.team import Solo
from tomoloop.engine.tensors import to_arrays, to_tensors
from tomoloop.errors import TomoloopError
from tomoloop.events import Checkpoint, Epoch, Finished, Job, Notice, Step
from tomoloop.io.runs import RunFolder, RunState
from tomoloop.ranks import rank
from tomoloop.settings import LoopSettings

Batch = TypeVar("Batch")


class Task(Protocol[Batch]):
    """A job's data, loss and metrics. Its network and batches are on the training device."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def best_by(self) -> str:
        """The weights with the lowest validation "loss" are kept, or the highest of a metric."""

    @property
    def score(self) -> str | None:
        """The metric that stays at zero if the run has collapsed."""

    @property
    def cure(self) -> str:
        """What to change if it does."""

    @property
    def encoder(self) -> nn.Module:
        """The part of the network that can be frozen."""

    @property
    def batch_size(self) -> int: ...

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Batch:
        """One example for each generator. If each takes all its randomness from its own, a run
        sees the same examples when it is resumed, or shared among processes."""

    def validation_batches(self) -> Iterable[Batch]: ...

    def tally(self, batch: Batch) -> Tensor:
        """Run the network, and return sums that can be added up over batches."""

    def loss(self, tally: Tensor) -> Tensor: ...

    def metrics(self, tally: Tensor) -> dict[str, float]: ...

    def shrink(self) -> str | None:
        """Need less memory from now on and say how, or return None if that is impossible."""

    def save(self, weights: Path) -> None: ...


class Trainer(Generic[Batch]):
    """Between two events its consumer may use the network, or change the task's data."""

    def __init__(
        self, task: Task[Batch], settings: LoopSettings, device: Device, keep_latest: bool = False
    ) -> None:
        """Use `keep_latest` where the data change, so that losses cannot be compared."""
        self.keep_latest = keep_latest
        self.task, self.settings, self.device = task, settings, device
        self.folder = RunFolder(settings.folder, settings.title)
        self.optimiser = Optimiser(task.network, device, settings.optimiser)
        self.state, self.team = RunState(), Solo()
        self._epoch_tally: Tensor | None = None
        self._started = 0.0
        self._warned = False
        task.network.eval()

    def run(self, stop: threading.Event | None = None) -> Job[Finished]:
        """Train until the budget is spent or `stop` is set. Either way the run is saved."""
        job = self._run(stop or threading.Event())
        return mail.reported(job, self.settings) if self.settings.email and not rank() else job

    def _run(self, stop: threading.Event) -> Job[Finished]:
        device, size = self.device, self.device.processes
        if self.task.batch_size < size:
            raise TomoloopError(f"{size} processes need a --batch-size of at least {size}.")
        shared = f", in {size} processes" if size > 1 else ""
        yield Notice(f"Training on {device.describe(device.training_dtype)}{shared}.")
        helpers_part = partial(_help, self.task, self.settings, device, self.keep_latest)
        with (
            nullcontext() if rank() else self.folder.claim(self.settings),
            team_for(device, helpers_part) as team,
        ):
            yield from self.train_in(team, stop)
        history = tuple(self.state.history)
        finished = Finished(self.folder.path, self.folder.weights, history, self.state.completed)
        yield finished
        return finished

    def train_in(self, team: Solo, stop: threading.Event) -> Job[None]:
        """Every process of a team takes the same turns, since they decide by pooled numbers."""
        self.team = team
        if self.settings.resume:
            self._restore()
            yield Notice(f"Resuming after step {self.state.step}.")
        team.adopt_leaders(self.task.network)
        self._started = time.monotonic() - self.state.elapsed
        self.state.completed = self._fraction() >= 1
        if self.state.completed:
            yield Notice("This run has spent its budget. Raise it to train further.")
        while not (self.state.completed or team.meet(self.task, stop.is_set())):
            yield from self._step()
        if not self.state.completed:
            if self.state.best_loss is None:
                self._save(self.folder.weights)
            self._checkpoint()
        team.meet(self.task)

    def discount(self, seconds: float) -> None:
        """Leave a pause out of the budget."""
        self._started += seconds

    def _fraction(self) -> float:
        if self.settings.epochs:
            return self.state.step / (self.settings.epochs * self.settings.steps_per_epoch)
        return self.state.elapsed / (60 * self.settings.budget_minutes)

    def _step(self) -> Job[None]:
        state = self.state
        rate = phases.learning_rate(self.settings, state, self._fraction())
        try:
            loss = self.update(self.batch_at(state.step), rate)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if self.team.size > 1:
                raise TomoloopError("Out of memory. Choose a smaller --batch-size.") from error
            if not (change := self.task.shrink()):
                raise TomoloopError("Out of memory. Choose a smaller --size or --arch.") from error
            yield Notice(f"Out of memory: {change}.", warning=True)
            return
        state.step += 1
        state.elapsed = self.team.leaders_clock(time.monotonic() - self._started)
        fraction = min(1.0, self._fraction())
        yield Step(state.step, loss, fraction, state.elapsed, state.elapsed * (1 / fraction - 1))
        state.completed = fraction == 1
        if state.completed or state.step % self.settings.steps_per_epoch == 0:
            yield from self._end_epoch(rate)

        if self.settings.freeze == "first" and not (state.unfrozen_at or state.completed):
            # A loss that is flat because nothing is found is no reason to go on.
            history = [] if health.epochs_at_zero(state.history, self.task.score) else state.history
            if phases.time_to_unfreeze(self.settings, history, fraction):
                yield from self._unfreeze(fraction)

    def _unfreeze(self, fraction: float) -> Job[None]:
        self._save(self.folder.frozen_weights)
        if not self.state.history:
            self._save(self.folder.weights)
        self.state.unfrozen_at = self.state.step, fraction
        self.task.network.eval()
        self._checkpoint()
        yield Notice(
            f"The encoder trains from step {self.state.step}, at {fraction:.0%} of the budget."
        )

    def batch_at(self, step: int) -> Batch:
        """This process's share of it."""
        seeds = ([self.settings.seed, step, n] for n in self.team.share_of(self.task.batch_size))
        return self.task.training_batch(list(map(np.random.default_rng, seeds)))

    def update(self, batch: Batch, rate: float) -> float:
        """One step of the optimiser. Returns the loss."""
        if not self.task.network.training:
            self.task.network.train()
            if self.settings.freeze != "never":
                learning = not phases.is_frozen(self.settings, self.state)
                self.task.encoder.train(learning).requires_grad_(learning)
        with self.device.autocast(self.device.training_dtype), self.team.sharing_statistics():
            tally = self.task.tally(batch)
        tally = self.team.total(tally)
        loss = self.task.loss(tally)
        value = self._finite(loss.item())
        self.optimiser.step(loss, rate, self.team)
        self._epoch_tally = tally.detach() + (0 if self._epoch_tally is None else self._epoch_tally)
        return value

    def _finite(self, loss: float) -> float:
        if math.isfinite(loss):
            return loss
        weights = self.folder.weights
        kept = f" The last good weights are in {weights}." if weights.exists() else ""
        raise TomoloopError(
            f"The loss became {loss} at step {self.state.step}. "
            f"Start again with a lower --lr-start.{kept}"
        )

    def _end_epoch(self, rate: float) -> Job[None]:
        state, team, tally = self.state, self.team, self._epoch_tally
        assert tally is not None
        training, self._epoch_tally = self._scores(tally), None
        team.meet(self.task)
        self.task.network.eval()
        with torch.no_grad(), self.device.autocast(self.device.training_dtype):
            batches = islice(self.task.validation_batches(), team.rank, None, team.size)
            tally = team.total(sum(map(self.task.tally, batches), torch.zeros_like(tally)))
        validation = self._scores(tally) if tally.any() else {}
        state.history.append(
            Epoch(len(state.history) + 1, state.elapsed, rate, training, validation)
        )

        if improved := self._is_best(loss := self._loss_to_beat(validation)):
            state.best_loss = loss
            self._save(self.folder.weights)
        every, number = self.settings.checkpoint_every, len(state.history)
        if every and number % every == 0:
            self._save(self.folder.weights_after(number))
            if self.team.leads:
                self.folder.prune(self.settings.keep_checkpoints)
        self._checkpoint()
        yield state.history[-1]
        if improved:
            yield Checkpoint(self.folder.weights)
        yield from self._examine()

    def _loss_to_beat(self, validation: dict[str, float]) -> float | None:
        """None if the latest weights are always kept."""
        if self.keep_latest or (value := validation.get(self.task.best_by)) is None:
            return None
        return value if self.task.best_by == "loss" else -value

    def _is_best(self, loss: float | None) -> bool:
        """Weights that have collapsed never replace ones that found something."""
        best, history = self.state.best_loss, self.state.history
        collapsed = 0 < health.epochs_at_zero(history, self.task.score) < len(history)
        return not collapsed and (loss is None or best is None or loss <= best)

    def _examine(self) -> Job[None]:
        history, score = self.state.history, self.task.score
        stuck = health.epochs_at_zero(history, score)
        begun = self.state.step >= health.FEWEST_STEPS and not self.state.completed
        if begun and 0 < self.settings.collapse_after <= stuck:
            raise TomoloopError(
                f"The {score} has been zero for {stuck} epochs, so the run is stopped and saved. "
                f"{self.task.cure} To go on regardless, resume with --collapse-after 0."
            )
        if self.state.completed and stuck:
            kept = "Earlier weights are kept." if stuck < len(history) else "Train for longer."
            yield Notice(f"At its end the run finds nothing. {kept} {self.task.cure}", warning=True)
        if not (self._warned or self.keep_latest) and (best := health.overfitting_since(history)):
            self._warned = True
            yield Notice(
                f"It is overfitting: since epoch {best.number} the validation loss has risen while "
                "the training loss fell. The best weights are kept. Add data or augmentation.",
                warning=True,
            )

    def _scores(self, tally: Tensor) -> dict[str, float]:
        return {"loss": self._finite(self.task.loss(tally).item()), **self.task.metrics(tally)}

    def _save(self, weights: Path) -> None:
        if self.team.leads:
            self.task.save(weights)

    def _checkpoint(self) -> None:
        if not self.team.leads:
            return
        tensors = {
            **{f"network/{name}": value for name, value in self.task.network.state_dict().items()},
            **{f"optimiser/{name}": value for name, value in self.optimiser.tensors().items()},
            "random": torch.get_rng_state(),
        }
        if self._epoch_tally is not None:
            tensors["tally"] = self._epoch_tally
        self.folder.save(self.settings, self.state, to_arrays(tensors))

    def _restore(self) -> None:
        self.state, arrays = self.folder.load()
        tensors = to_tensors(arrays)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.task.network.load_state_dict(under("network/"))
        self.optimiser.restore(under("optimiser/"))
        torch.set_rng_state(tensors["random"])
        if "tally" in tensors:
            self._epoch_tally = tensors["tally"].to(self.device.handle)


def _help(
    task: Task[Any], settings: LoopSettings, device: Device, keep_latest: bool, team: Solo
) -> None:
    torch.manual_seed(settings.seed + team.rank)
    for _ in Trainer(task, settings, device, keep_latest).train_in(team, threading.Event()):
        pass
