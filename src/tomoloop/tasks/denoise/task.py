"""Denoising as a task of the training loop."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tomoloop.engine.devices import Device
from tomoloop.geometry import Region, as_shape
from tomoloop.ops import optics
from tomoloop.ops.augment import Dice
from tomoloop.settings.denoising import DenoiserSettings, DistillSettings
from tomoloop.tasks.denoise import methods
from tomoloop.tasks.denoise.crops import CropSampler, Recording
from tomoloop.tasks.denoise.methods import Batch, Crop
from tomoloop.tasks.model import Model
from tomoloop.tasks.training import NetworkTask
from tomoloop.tasks.workbench.pictures import Patch

# Rows of a tally, after the loss's. Bands end at these shares of the Nyquist frequency.
BANDS = {"coarse": 0.2, "medium": 0.4, "fine": 0.6, "finest": 1.0}
ROWS = ("loss", *BANDS, "wedge")


class DenoisingTask(NetworkTask):
    """Agreement in a band is the share of the target's power there that the output explains.

    Unlike a correlation, it falls when the output blurs.
    """

    best_by = score = "agreement"
    cure = "Check that the two maps of each pair line up, and try a lower --lr-start."

    def __init__(
        self,
        model: Model,
        settings: DenoiserSettings | DistillSettings,
        device: Device,
        recordings: Sequence[Recording],
    ) -> None:
        super().__init__(model, settings, device)
        self.method = model.card.method
        self.added_noise = getattr(settings, "added_noise", 0)
        if device.can_hold(sum(2 * len(r.maps) * math.prod(r.shape) for r in recordings)):
            for recording in recordings:
                recording.move_to(device.handle)
        self.sampler = CropSampler(recordings, model.card.crop, settings.specimen)
        hold_out = (
            self.sampler.hold_out_whole if settings.split == "tomogram" else self.sampler.hold_out
        )
        self.held_out = hold_out(settings.validation, settings.split_seed)
        self.single_maps = len(recordings[0].maps) == 1
        self.typical_shape = as_shape(np.median([one.shape for one in recordings], axis=0))

    def training_batch(self, rngs: Sequence[np.random.Generator]) -> Batch:
        if self.method == "iso" and not self.single_maps:
            rngs = rngs[::2]  # It makes two samples of each pair of halves.
        crops = [self._crop(*self.sampler.draw(rng)) for rng in rngs]
        if self.method == "ddw":
            return methods.deep_de_wedge(crops, self.infer, rngs)
        if self.single_maps:
            return methods.iso_net_alone(crops, self.infer, rngs, self.added_noise)
        if self.method == "iso":
            return methods.iso_net(crops, self.infer, rngs)
        if self.method == "n2n":
            crops = methods.either_way(crops, rngs)
        return methods.paired(crops, Dice(self.settings, rngs).reflections(self.settings))

    def validation_batches(self) -> Iterator[Batch]:
        for crop in (self._crop(*place) for place in self.held_out):
            first, second = crop.maps[[0, -1], None, None]
            yield Batch(
                [crop.recording.name], first, second, crop.mask()[None, None], crop.transfer
            )
            if self.method in ("ddw", "iso"):
                yield methods.wedge_test(crop, self.infer)

    def tally(self, batch: Batch) -> Tensor:
        """For each of ROWS, the squared error and what it is divided by."""
        output = self.forward(batch.inputs).float()
        sums = output.new_zeros(len(ROWS), 2)
        sums[0, 1] = output.numel()
        if batch.transfer is not None:
            output = methods.filtered(output, batch.transfer)
        if batch.weights is None:
            sums[0, 0] = (output - batch.targets).square().sum()
            return sums
        error = _power(output - batch.targets) * batch.weights
        sums[0, 0] = error.sum()
        if self.network.training:
            return sums
        both = torch.stack([error, _power(batch.targets) * batch.weights])
        if batch.wedge is not None:
            sums[-1] = (both * batch.wedge).flatten(1).sum(1)
            return sums
        radius = torch.from_numpy(2 * optics.radius(output.shape[2:])).to(output.device)
        for row, (low, high) in enumerate(
            zip((0, *BANDS.values()), BANDS.values(), strict=False), 1
        ):
            sums[row] = (both * ((radius > low) & (radius <= high))).flatten(1).sum(1)
        return sums

    def patches(self, batch: Batch, predicted: int = 0) -> list[Patch]:
        """All of a batch or, with their predictions, the first few."""
        inputs = batch.inputs[: predicted or None]
        found = self.infer(inputs).cpu().numpy() if predicted else None
        return [
            Patch(
                batch.sources[n],
                image.cpu().numpy(),
                {"target": batch.targets[n, 0].cpu().numpy()},
                {} if found is None else {"denoised": found[n, 0]},
            )
            for n, image in enumerate(inputs)
        ]

    def loss(self, tally: Tensor) -> Tensor:
        return tally[0, 0] / tally[0, 1]

    def metrics(self, tally: Tensor) -> dict[str, float]:
        shares = {
            name: 1 - error / power
            for name, (error, power) in zip(ROWS[1:], tally[1:].tolist(), strict=True)
            if power > 0
        }
        if not shares:
            return {}
        overall = float(np.mean(list(shares.values())))
        if self.single_maps:
            # In finer bands, a map that is its own target rewards keeping the noise.
            overall = float(
                np.mean([shares[name] for name in ("coarse", "wedge") if name in shares])
            )
        if self.method == "distill":
            # A teacher leaves next to nothing in the finest bands, and ratios of that are noise.
            overall = 1 - float(tally[1:, 0].sum() / tally[1:, 1].sum())
        return {"agreement": overall} | {f"agreement_{name}": v for name, v in shares.items()}

    def _crop(self, recording: Recording, region: Region) -> Crop:
        return Crop(recording, self.device.upload(recording.read(region)))


def _power(values: Tensor) -> Tensor:
    """It sums to the sum of the squared values, since a frequency stands for its opposite too."""
    power = torch.view_as_real(methods.spectrum(values)).square().sum(-1)
    kx = torch.arange(power.shape[-1], device=power.device)
    return power * (2 - (2 * kx % values.shape[-1] == 0).float())
