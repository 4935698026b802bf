"""The optimisers and learning-rate schedules."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tomoloop.engine.devices import Device
from tomoloop.engine.team import Solo

WARM_UP_STEPS = 20
DECAY_SHARE = 0.6
MUON_RATE = 2.0  # relative to AdamW's


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are evened out (Jordan et al. 2024).

    torch's own takes no convolution kernels, and always uses bfloat16, which most CPUs emulate.
    """

    MOMENTUM, WEIGHT_DECAY = 0.9, 0.1
    NEWTON_SCHULZ = ((3.4445, -4.775, 2.0315),) * 4

    def __init__(self, parameters: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            # With input channels last this is a view, since that is how kernels are stored.
            gradient = weight.grad.movedim(1, -1)
            state = self.state[weight]
            if not state:
                state["momentum"] = gradient.new_zeros(gradient.shape)
            momentum = state["momentum"].lerp_(gradient, 1 - self.MOMENTUM)
            update = self._orthogonalise(gradient.lerp(momentum, self.MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * self.WEIGHT_DECAY)
            weight.add_(update.reshape(gradient.shape).movedim(-1, 1), alpha=-group["lr"])

    def _orthogonalise(self, matrix: Tensor) -> Tensor:
        tall = matrix.shape[0] > matrix.shape[1]
        x = ((matrix.T if tall else matrix) / (matrix.norm() + 1e-12)).to(self.dtype)
        for a, b, c in self.NEWTON_SCHULZ:
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.T if tall else x


class Optimiser:
    """Muon takes only a network's hidden weight matrices, and leaves the rest to AdamW."""

    def __init__(self, network: nn.Module, device: Device, kind: str) -> None:
        self.weights, muon = list(network.parameters()), kind in ("auto", "muon")
        # A layer with a bias is not followed by a norm, so the size of its steps matters.
        hidden = [
            layer.weight
            for layer in network.modules()
            if muon and isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d) and layer.bias is None
        ]
        others = [p for p in self.weights if all(p is not weight for weight in hidden)]
        dtype = torch.bfloat16 if device.training_dtype == torch.bfloat16 else torch.float32
        self.parts: dict[str, torch.optim.Optimizer] = (
            {"sgd": torch.optim.SGD(others, momentum=0.9, nesterov=True)}
            if kind == "sgd"
            else {"adamw": torch.optim.AdamW(others, betas=(0.9, 0.99), fused=True)}
        )
        if hidden:
            self.parts["muon"] = Muon(hidden, dtype)
        self.scaler = torch.amp.GradScaler(enabled=device.training_dtype == torch.float16)

    def step(self, loss: Tensor, learning_rate: float, team: Solo) -> None:
        for part in self.parts.values():
            part.zero_grad()
        self.scaler.scale(loss).backward()
        team.sum_gradients(self.weights)
        for name, part in self.parts.items():
            part.param_groups[0]["lr"] = learning_rate * (MUON_RATE if name == "muon" else 1)
            self.scaler.step(part)
        self.scaler.update()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{key}": value
            for name, part in self.parts.items()
            for index, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        saved: dict[str, Any] = {
            name: part.state_dict() | {"state": {}} for name, part in self.parts.items()
        }
        for path, value in tensors.items():
            name, index, key = path.split(".")
            weight = self.parts[name].param_groups[0]["params"][int(index)]
            if name != "muon" and value.shape == weight.shape:
                # The fused kernel takes it for granted that state is laid out like its weight.
                value = torch.empty_like(weight).copy_(value)
            saved[name]["state"].setdefault(int(index), {})[key] = value
        for name, part in self.parts.items():
            part.load_state_dict(saved[name])


def default_rate(optimiser: str) -> float:
    return {"adamw": 1e-3, "sgd": 3e-2}.get(optimiser, 1e-2)


def schedule(kind: str, start: float, end: float, step: int, fraction: float) -> float:
    """The learning rate once `fraction` of the budget is spent."""
    left = {
        "hold": min(1, (1 - fraction) / DECAY_SHARE),
        "cosine": (1 + math.cos(math.pi * fraction)) / 2,
        "linear": 1 - fraction,
        "constant": 1,
    }[kind]
    return min(1, (step + 1) / WARM_UP_STEPS) * (end + (start - end) * left)
