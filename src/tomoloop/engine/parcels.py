"""Handing a task to another process of the same run. A parcel is never stored."""

import pickle
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn


def pack(contents: Any, file: IO[bytes]) -> None:
    _Packer(file, protocol=5).dump(contents)


def unpack(file: IO[bytes]) -> Any:
    """What lay on the sender's GPU lands on this process's, and mapped files are mapped again."""
    return pickle.load(file)


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, torch.device) and item.type == "cuda":
            return _own_gpu, ()
        if isinstance(item, Tensor) and item.is_cuda:
            return _on_own_gpu, (
                item.detach().cpu(),
                isinstance(item, nn.Parameter),
                item.requires_grad,
            )
        if isinstance(item, np.ndarray):
            whole: Any = item
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            if (
                (file := getattr(whole, "filename", None))
                and whole.mode == "r"
                and Path(file).exists()
            ):
                offset = whole.offset + item.ctypes.data - whole.ctypes.data
                return _mapped, (file, item.shape, item.dtype, offset, item.strides)
        return super().reducer_override(item)


def _own_gpu() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device())


def _on_own_gpu(values: Tensor, is_parameter: bool, learns: bool) -> Tensor:
    values = values.to(_own_gpu())
    return nn.Parameter(values, learns) if is_parameter else values


def _mapped(file: str, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(file, mode="r"), offset, strides)
