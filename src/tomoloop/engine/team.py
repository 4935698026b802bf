"""The processes that share each batch of one run, through torch.distributed.

Each takes a part of the batch. Tallies, batch norms' statistics and gradients are summed over all
of them, so together they compute what one process would.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.overrides import TorchFunctionMode

from tomoloop.engine import parcels
from tomoloop.errors import TomoloopError

LONGEST_PAUSE = timedelta(days=7)


class TeamBroken(TomoloopError):
    pass


class Solo:
    """One process by itself."""

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def share_of(self, count: int) -> range:
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sharing_statistics(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def total(self, tally: Tensor) -> Tensor:
        return tally

    def sum_gradients(self, weights: Iterable[Tensor]) -> None:
        pass

    def adopt_leaders(self, network: nn.Module) -> None:
        pass

    def leaders_clock(self, seconds: float) -> float:
        return seconds

    def tell(self, change: Callable[[Any], object]) -> None:
        """Have the others do to their tasks what the leader has done to its own."""

    def meet(self, task: Any, stop: bool = False) -> bool:
        """Wait for all, however long the leader pauses. Returns whether any wants to stop."""
        return stop


class Team(Solo):
    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        # On the CPU, so that agreeing never waits for a GPU.
        self._talk = distributed.new_group(backend="gloo", timeout=LONGEST_PAUSE)
        self._changes: list[Callable[[Any], object]] = []

    def sharing_statistics(self) -> AbstractContextManager[Any]:
        return _SharedStatistics()

    def total(self, tally: Tensor) -> Tensor:
        # Each process takes the gradient of the whole loss through its own part only.
        return _summed(tally.detach()) + (tally - tally.detach())

    def sum_gradients(self, weights: Iterable[Tensor]) -> None:
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        total = _summed(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(
            gradients, total.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(part.view(gradient.shape))

    def adopt_leaders(self, network: nn.Module) -> None:
        for own in network.state_dict().values():
            with _connected():
                distributed.broadcast(leaders := own.contiguous(), 0)
            own.copy_(leaders)

    def leaders_clock(self, seconds: float) -> float:
        return float(_summed(torch.tensor(seconds * self.leads, dtype=torch.double), self._talk))

    def tell(self, change: Callable[[Any], object]) -> None:
        self._changes.append(change)

    def meet(self, task: Any, stop: bool = False) -> bool:
        stops, changes = _summed(torch.tensor([int(stop), len(self._changes)]), self._talk).tolist()
        if changes:
            parcels.pack(self._changes, packed := io.BytesIO())
            letters, self._changes = [packed.getvalue()], []
            with _connected():
                distributed.broadcast_object_list(letters, 0, self._talk)
            for change in () if self.leads else parcels.unpack(io.BytesIO(letters[0])):
                change(task)
        return bool(stops)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TeamBroken(
            "Another process of this run has stopped. Go on from the last epoch with --resume."
        ) from error


def _summed(values: Tensor, group: Any = None) -> Tensor:
    total = values.clone(memory_format=torch.contiguous_format)
    with _connected():
        distributed.all_reduce(total, group=group)
    return total


class _Sum(torch.autograd.Function):
    """A sum over the team, that each process goes on from with its own data."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return _summed(values)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _summed(gradients[0])


class _SharedStatistics(TorchFunctionMode):
    """Unlike torch's SyncBatchNorm, this runs on CPUs too, and leaves the network as it is."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.batch_norm and kwargs["training"]:
            return _batch_norm(*args, **kwargs)
        return func(*args, **kwargs or {})


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    own = torch.var_mean(x.float(), [0, *range(2, x.ndim)], correction=0)
    variance, mean = (values.double() for values in own)
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    count, total, squares = _Sum.apply(moments * (x.numel() // x.shape[1]))
    mean = total / count
    variance = squares / count - mean**2
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().float(), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach().float(), momentum)
    gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * gain
    gain, shift = (values.float().view(-1, *[1] * (x.ndim - 2)) for values in (gain, shift))
    return torch.addcmul(shift, x, gain).to(x.dtype)
