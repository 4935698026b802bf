"""Choosing a device, and the precision that is fastest on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import psutil
import torch

from tomoloop.errors import TomoloopError

Network = TypeVar("Network", bound=torch.nn.Module)


@dataclass(frozen=True)
class Device:
    handle: torch.device
    name: str
    training_dtype: torch.dtype = torch.float32
    prediction_dtype: torch.dtype = torch.float32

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
            return torch.cuda.mem_get_info(self.handle)[0]
        return int(psutil.virtual_memory().available)

    def lay_out(self, batch: torch.Tensor) -> torch.Tensor:
        """Arrange a (batch, channels, z, y, x) input as the fastest kernels want it."""
        return batch.contiguous(memory_format=self._memory_format)

    @property
    def _memory_format(self) -> torch.memory_format:
        return torch.contiguous_format if self.handle.type == "mps" else torch.channels_last_3d


def choose_device(wanted: str = "auto") -> Device:
    """A device that was asked for and is absent is an error, never a silent fall back."""
    wanted = wanted.strip().lower()
    gpus, apple = torch.cuda.device_count(), torch.backends.mps.is_available()
    if wanted == "auto":
        wanted = "0" if torch.cuda.is_available() else "mps" if apple else "cpu"
    if wanted == "cpu":
        # Without instructions for it, bfloat16 is emulated and far slower.
        native = torch.cpu._is_avx512_bf16_supported()
        native = native and torch.backends.cpu.get_cpu_capability() == "AVX512"
        name = f"CPU ({torch.get_num_threads()} threads)"
        return Device(torch.device("cpu"), name, torch.bfloat16 if native else torch.float32)
    if wanted == "mps" and apple:
        return Device(torch.device("mps"), "Apple GPU (MPS)")
    if wanted.isdecimal() and int(wanted) < gpus:
        handle = torch.device("cuda", int(wanted))
        half = torch.bfloat16 if torch.cuda.get_device_capability(handle)[0] >= 8 else torch.float16
        return Device(
            handle, f"CUDA {wanted} ({torch.cuda.get_device_name(handle)})", half, torch.float16
        )
    present = ", ".join([*map(str, range(gpus)), *["mps"] * apple, "cpu"])
    raise TomoloopError(
        f"--gpu {wanted}: that is not one device that torch can use here. Choose one of: {present}."
    )


def compiled(network: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    fast = torch.compile(network, dynamic=False)

    def call(*inputs: object) -> torch.Tensor:
        try:
            return fast(*inputs)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().splitlines()[0]
            raise TomoloopError(
                f"Cannot compile the network ({cause}). Leave out --xla."
            ) from error

    return call


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception type for it."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in phrases)
    )
