"""How each method turns crops into inputs and targets.

M is the Fourier mask of what a tomogram measured, and R is M after a crop's rotation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from tomoloop.ops import optics
from tomoloop.ops.rotate import CUBE_ROTATIONS, Matrix, rotate
from tomoloop.ops.transfer import sent_to
from tomoloop.tasks.denoise.crops import Recording

EXACT_SHARE = 0.8  # of the rotations; the others interpolate, which blurs
WEDGE_WEIGHT = 2.0
# For a single map, of all but measured data that the input lacks. At full weight, copying the noise
# takes the whole network, and a pattern that the network invents can feed on itself as a target.
OWN_WORK_WEIGHT = 0.15
# About the tilt axis, which brings measured data into the wedge.
QUARTER_TURN: Matrix = np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]])
AXES = (-3, -2, -1)


def spectrum(values: Tensor) -> Tensor:
    result: Tensor = torch.fft.rfftn(values, dim=AXES, norm="ortho")
    return result


def filtered(values: Tensor, transfer: Tensor) -> Tensor:
    result: Tensor = torch.fft.irfftn(spectrum(values) * transfer, values.shape[-3:], AXES, "ortho")
    return result


@dataclass(frozen=True)
class Batch:
    """Tensors are (batch, 1, ...), in space or on the grid of `spectrum`."""

    sources: Sequence[str]
    inputs: Tensor
    targets: Tensor
    weights: Tensor | None = None
    """Of each frequency's squared error. None weighs them all alike."""
    transfer: Tensor | None = None
    """What the output's spectrum is multiplied by before it is compared."""
    wedge: Tensor | None = None
    """In validation: the frequencies that the target measured, and the input lacks."""

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        columns = ([getattr(one, field.name) for one in batches] for field in fields(cls)[1:])
        parts: list[Any] = [None if c[0] is None else torch.cat(c) for c in columns]
        return cls([name for one in batches for name in one.sources], *parts)


@dataclass(frozen=True)
class Crop:
    recording: Recording
    maps: Tensor
    """(maps, z, y, x)"""

    def mask(self, rotation: Matrix | None = None) -> Tensor:
        """M or, after a rotation, R."""
        k = [sent_to(self.maps.device, axis) for axis in optics.frequencies(self.maps.shape[1:])]
        kz, _, kx = (
            k if rotation is None else (sum(map(torch.mul, k, row.tolist())) for row in rotation)
        )
        mask: Tensor = optics.measured(kz, kx, self.recording.tilt_range).float()
        return mask.expand(len(k[0]), len(k[1]), len(k[2]))

    def filled(self, guessed: Tensor) -> Tensor:
        """The maps, with their wedge taken from a guess."""
        return self.maps + filtered(guessed - self.maps, 1 - self.mask())

    def as_imaged(self, guessed: Tensor) -> Tensor:
        return guessed if self.transfer is None else filtered(guessed, self.transfer[0])

    @property
    def transfer(self) -> Tensor | None:
        of_shape = self.recording.transfer
        return of_shape and sent_to(self.maps.device, of_shape(self.maps.shape[1:]))[None, None]


# From (batch, 1, z, y, x) to the network's output, without gradients.
Guess = Callable[[Tensor], Tensor]
Generators = Sequence[np.random.Generator]  # one for each crop


def either_way(crops: Sequence[Crop], rngs: Generators) -> list[Crop]:
    """With their halves in a random order."""
    return [
        Crop(crop.recording, crop.maps.flip(0)) if rng.random() < 0.5 else crop
        for crop, rng in zip(crops, rngs, strict=True)
    ]


def paired(crops: Sequence[Crop], flips: Sequence[set[int]]) -> Batch:
    """Noise2Noise and distillation predict the second map from the first."""
    pairs = torch.stack(
        [crop.maps.flip(list(axes)) for crop, axes in zip(crops, flips, strict=True)]
    )
    return Batch([crop.recording.name for crop in crops], pairs[:, :1], pairs[:, 1:])


def deep_de_wedge(crops: Sequence[Crop], guess: Guess, rngs: Generators) -> Batch:
    """What the target never measured is not scored, so no target is the network's own work."""
    crops, samples = either_way(crops, rngs), []
    guesses = guess(torch.stack([crop.maps[:1] for crop in crops]))
    for crop, guessed, rng in zip(crops, guesses, rngs, strict=True):
        turn = random_rotation(rng)
        m, r = crop.mask(), crop.mask(turn)
        # The target is filled too, only so that its wedge does not leak into what is scored.
        first, second = rotate(crop.filled(guessed), turn)[:, None, None]
        weights = r * (m + WEDGE_WEIGHT * (1 - m))
        samples.append(
            Batch([crop.recording.name], _measure(first, crop), second, weights[None, None])
        )
    return Batch.join(samples)


def iso_net(crops: Sequence[Crop], guess: Guess, rngs: Generators) -> Batch:
    """Each filled half is the other's target, at every frequency."""
    guesses = guess(torch.cat([crop.maps for crop in crops])[:, None])[:, 0]
    samples = []
    for crop, guessed, rng in zip(crops, guesses.split(2), rngs, strict=True):
        guessed = crop.as_imaged(guessed)
        filled = crop.filled(guessed)
        # The noise that was removed, turned so that it lies in the wedge.
        noise = filtered(rotate(filled - guessed, QUARTER_TURN), 1 - crop.mask())
        for half in (0, 1):
            pair = torch.stack([filled[half] + noise[half], filled[1 - half]])
            first, second = rotate(pair, random_rotation(rng))[:, None, None]
            samples.append(
                Batch([crop.recording.name], _measure(first, crop), second, transfer=crop.transfer)
            )
    return Batch.join(samples)


def iso_net_alone(
    crops: Sequence[Crop], guess: Guess, rngs: Generators, added_noise: float
) -> Batch:
    """A single map is its own target."""
    guesses, samples = guess(torch.stack([crop.maps for crop in crops])), []
    for crop, guessed, rng in zip(crops, guesses, rngs, strict=True):
        turn = random_rotation(rng)
        m, target = crop.mask(), rotate(crop.filled(crop.as_imaged(guessed)), turn)
        white = sent_to(target.device, rng.standard_normal(target.shape, np.float32))
        noisier = filtered(target + white * added_noise * rng.uniform(0.5, 1), m)
        weights = (crop.mask(turn) * (1 - m)).clamp(min=OWN_WORK_WEIGHT)
        samples.append(
            Batch(
                [crop.recording.name],
                noisier[None],
                target[None],
                weights[None, None],
                crop.transfer,
            )
        )
    return Batch.join(samples)


def wedge_test(crop: Crop, guess: Guess) -> Batch:
    """A quarter turn hides measured data in the wedge, and the other half judges its return."""
    m, r = crop.mask(), crop.mask(QUARTER_TURN)
    filled = crop.filled(crop.as_imaged(guess(crop.maps[None, :1])[0]))
    first, second = rotate(filled[[0, -1]], QUARTER_TURN)[:, None, None]
    return Batch(
        [crop.recording.name],
        filtered(first, m),
        second,
        r[None, None],
        crop.transfer,
        (r * (1 - m))[None, None],
    )


def random_rotation(rng: np.random.Generator) -> Matrix:
    if rng.random() < EXACT_SHARE:
        return np.asarray(CUBE_ROTATIONS[rng.integers(len(CUBE_ROTATIONS))])
    return np.asarray(Rotation.random(random_state=rng).as_matrix())


def _measure(turned: Tensor, crop: Crop) -> Tensor:
    """Apply M. Real wedges are not quite empty, so this one keeps the noise that it had."""
    # Shifted, so that it says nothing about the target's noise.
    noise = (crop.maps[0] - crop.maps[1]).roll(turned.shape[-2] // 2, -2) / np.sqrt(2)
    return noise + filtered(turned - noise, crop.mask())
