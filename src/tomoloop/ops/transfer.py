"""Small constants on the device of the data that they are used with."""

from typing import Any

import torch
from torch import Tensor


def sent_to(device: torch.device, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A plain copy to a GPU would wait for all its queued work, and leave it idle meanwhile."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")
