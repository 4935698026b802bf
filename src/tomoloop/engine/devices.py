"""Choosing a device, and the precision that is fastest on it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

import psutil
import torch

from tomoloop import ranks
from tomoloop.errors import TomoloopError

STREAMS = 2  # for each GPU

Network = TypeVar("Network", bound=torch.nn.Module)


@dataclass(frozen=True)
class Device:
    handle: torch.device
    name: str
    training_dtype: torch.dtype = torch.float32
    prediction_dtype: torch.dtype = torch.float32
    others: tuple[torch.device, ...] = ()
    """Further devices of its kind, which share the work."""

    @property
    def handles(self) -> tuple[torch.device, ...]:
        return self.handle, *self.others

    @property
    def processes(self) -> int:
        """How many share a batch in training."""
        return max(ranks.world_size(), len(self.handles))

    @property
    def lanes(self) -> int:
        """How many tiles are predicted at once."""
        return len(self.handles) * (STREAMS if self.handle.type == "cuda" else 1)

    @property
    def files_at_once(self) -> int:
        """With one more than lanes, a file's opening and closing never leave a GPU idle."""
        return self.lanes + (self.handle.type == "cuda")

    @contextmanager
    def lane(self) -> Iterator["Device"]:
        """Whichever device is free. On a GPU, its copies overlap with another lane's kernels."""
        if self.lanes == 1:
            yield self
            return
        free = _free_lanes(self.handles)
        handle, stream = free.get()
        try:
            with ExitStack() as on_gpu:
                if stream:
                    on_gpu.enter_context(torch.cuda.device(handle))
                    on_gpu.enter_context(torch.cuda.stream(stream))
                    stream.wait_stream(torch.cuda.default_stream(handle))
                yield replace(self, handle=handle, others=())
        finally:
            free.put((handle, stream))

    def upload(self, values: torch.Tensor) -> torch.Tensor:
        """From pinned memory a copy does not wait for the GPU's earlier work."""
        if self.handle.type == "cuda" and not values.is_cuda:
            return values.pin_memory().to(self.handle, non_blocking=True)
        return values.to(self.handle)

    def can_hold(self, size: int) -> bool:
        """Whether to keep so many bytes of training data on a GPU."""
        return self.handle.type == "cuda" and size < self.free_memory() // 4

    def describe(self, dtype: torch.dtype) -> str:
        precision = str(dtype).removeprefix("torch.")
        return f"{self.name}, {precision if dtype == torch.float32 else f'mixed {precision}'}"

    def autocast(self, dtype: torch.dtype) -> torch.autocast:
        mixed = dtype != torch.float32
        return torch.autocast(self.handle.type, dtype if mixed else None, enabled=mixed)

    def place(self, network: Network) -> Network:
        for weight in network.to(self.handle).parameters():
            if weight.ndim == 5:
                weight.data = weight.data.to(memory_format=self._memory_format)
            elif weight.ndim == 4 and self.handle.type != "mps":
                weight.data = weight.data.to(memory_format=torch.channels_last)
        return network

    def free_memory(self) -> int:
        if self.handle.type == "cuda":
            # What torch has cached is free for its next tensors too.
            return min(
                torch.cuda.mem_get_info(handle)[0]
                + torch.cuda.memory_reserved(handle)
                - torch.cuda.memory_allocated(handle)
                for handle in self.handles
            )
        return int(psutil.virtual_memory().available)

    def lay_out(self, batch: torch.Tensor) -> torch.Tensor:
        """Arrange a (batch, channels, z, y, x) input as the fastest kernels want it."""
        return batch.contiguous(memory_format=self._memory_format)

    @property
    def _memory_format(self) -> torch.memory_format:
        return torch.contiguous_format if self.handle.type == "mps" else torch.channels_last_3d


@cache
def _free_lanes(handles: tuple[torch.device, ...]) -> SimpleQueue[Any]:
    free: SimpleQueue[Any] = SimpleQueue()
    cuda = handles[0].type == "cuda"
    for handle in handles * (STREAMS if cuda else 1):
        free.put((handle, torch.cuda.Stream(handle) if cuda else None))
    return free


def present_devices() -> list[str]:
    """As `--gpu` names them, the fastest first."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_available() else ()
    return [*map(str, gpus), *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def choose_device(wanted: str = "auto") -> Device:
    """A device that was asked for and is absent is an error, never a silent fall back.

    Under torchrun, each process takes one of those that are listed, or of all GPUs.
    """
    names = [name.strip() for name in wanted.lower().split(",")]
    present, local = present_devices(), ranks.local_rank()
    gpus = [name for name in present if name.isdecimal()]
    if names == ["auto"]:
        names = present[:1] if local is None else gpus or ["cpu"]
    distinct_gpus = set(names) <= set(gpus) and len(set(names)) == len(names)
    if not (distinct_gpus or set(names) == {"cpu"} or (names == ["mps"] and "mps" in present)):
        raise TomoloopError(
            f"--gpu {wanted}: torch cannot use that here. Choose one of {', '.join(present)}"
            + (f", or several GPUs such as {','.join(gpus)}." if gpus[1:] else ".")
        )
    if local is not None:
        names = [names[local % len(names)]]
    if distinct_gpus:
        first, *others = handles = [torch.device("cuda", int(name)) for name in names]
        recent = all(torch.cuda.get_device_capability(handle)[0] >= 8 for handle in handles)
        name = f"CUDA {','.join(names)} ({torch.cuda.get_device_name(first)})"
        half = torch.bfloat16 if recent else torch.float16
        return Device(first, name, half, torch.float16, tuple(others))
    if names == ["mps"]:
        return Device(torch.device("mps"), "Apple GPU (MPS)")
    # Without instructions for it, bfloat16 is emulated and far slower.
    native = torch.cpu._is_avx512_bf16_supported()
    native = native and torch.backends.cpu.get_cpu_capability() == "AVX512"
    cpu, threads = torch.device("cpu"), torch.get_num_threads()
    name = f"CPU ({threads} thread{'s' * (threads > 1)})"
    dtype = torch.bfloat16 if native else torch.float32
    return Device(cpu, name, dtype, others=(cpu,) * (len(names) - 1))


class Compiled:
    _TURN = threading.Lock()  # While one thread compiles, another cannot run compiled code.

    def __init__(self, network: Callable[..., torch.Tensor]) -> None:
        self._network, self._fast = network, torch.compile(network, dynamic=False)

    def __call__(self, *inputs: object) -> torch.Tensor:
        try:
            with self._TURN:
                return self._fast(*inputs)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().splitlines()[0]
            raise TomoloopError(
                f"Cannot compile the network ({cause}). Leave out --xla."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._network,)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception type for it."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "alloc_failed")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
    )
