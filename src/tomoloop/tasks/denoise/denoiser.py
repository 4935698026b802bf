"""A loaded denoiser, and writing what it makes of a tomogram."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.devices import choose_device
from tomoloop.engine.predict import Predictor
from tomoloop.engine.tiling import OverlapTiling
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Written
from tomoloop.geometry import Region
from tomoloop.io import library
from tomoloop.io.arrays import release, turned_about_x
from tomoloop.io.atomic import staged
from tomoloop.io.mrc import new_mrc
from tomoloop.io.outputs import Existing, stamp_of
from tomoloop.io.segmentations import DENOISED, OF_HALVES, stamp
from tomoloop.io.volume import Volume
from tomoloop.ops.orient import KEEPING_THE_WEDGE
from tomoloop.settings import ReadSettings
from tomoloop.settings.denoising import DenoiserChoice
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.model import Model, require_finite
from tomoloop.tasks.tomogram import with_true_voxel_size

EASYMODE_TILE = (160, 160, 160)


@dataclass(frozen=True)
class Denoiser:
    model: Model
    predictor: Predictor
    iterations: int = 1

    @classmethod
    def load(cls, settings: DenoiserChoice, volumes: int = 1) -> Job["Denoiser"]:
        device = choose_device(settings.gpu)
        if settings.model:
            model = yield from Model.load(settings.model, "denoise")
        else:
            general = library.DENOISERS[settings.method or "n2n"]
            model = Model.of(*(yield from library.load_named(general)), "denoise")
        predictor = model.predictor(device, settings.tta, settings.tile, volumes=volumes)
        if model.from_easymode:
            tiling = OverlapTiling(settings.tile or EASYMODE_TILE, shrinks=False)
            predictor = replace(predictor, tiling=tiling)
        if model.card.method:
            if settings.tta > len(KEEPING_THE_WEDGE):
                yield Notice(f"Only {len(KEEPING_THE_WEDGE)} orientations keep the wedge in place.")
            predictor = replace(predictor, orientations=KEEPING_THE_WEDGE[: settings.tta])
        yield Notice(
            f"Denoising with {model.card.title} on {device.describe(device.prediction_dtype)}."
        )
        return cls(model, replace(predictor, batch=settings.batch), settings.iter)

    def view(self, maps: Maps, defocus: float | None) -> Maps:
        """The maps as the model was trained to see them."""
        card = self.model.card
        if card.normalization == "global_std":
            maps = Maps(
                tuple(one.standardised_whole(OverlapTiling.PADDING) for one in maps.tomograms)
            )
        return maps.flipped(defocus, card.ctf) if card.ctf else maps

    def defocus_for(self, name: str, given: float | None) -> float | None:
        """What to flip a tomogram's phases for: by default, what training used for it."""
        ctf = self.model.card.ctf
        if ctf is None or ctf.phase_flipped:
            return None
        if defocus := given or ctf.defoci.get(name):
            return defocus
        if len(set(ctf.defoci.values())) > 1:
            raise TomoloopError(
                f"{self.model.card.title} corrects the CTF, and was trained on several defoci. "
                f"Give that of {name} with --defocus or --table."
            )
        return next(iter(ctf.defoci.values()))

    def on_the_scale_of(self, maps: Maps) -> Predictor:
        """Denoises each map, and averages the results on their own intensity scale."""
        network, scales = self.predictor.network, [one.normalisation for one in maps.tomograms]

        def average(x: Tensor, keep: Region) -> Tensor:
            total = torch.zeros(())
            for channel, own in zip(x.split(1, dim=1), scales, strict=True):
                output = network(self.predictor.device.lay_out(channel), keep).float()
                total = (
                    output.mul_(own.scale / len(scales)).add_(own.centre / len(scales)).add_(total)
                )
            return total

        return replace(self.predictor, network=average)

    def fill(
        self,
        volumes: Sequence[Volume],
        fixes: ReadSettings,
        defocus: float | None,
        output: NDArray[Any],
    ) -> Job[None]:
        maps = Maps.of(volumes, fixes)
        yield from self._notices(maps)
        maps, name = self.view(maps, defocus), maps.volume.name
        for _ in range(self.iterations - 1):
            with tempfile.TemporaryFile() as file:
                between = np.memmap(file, np.float32, "w+", shape=maps.shape)
            yield from self._pass(maps, between, name)
            maps = Maps.of([Volume(between, name=name)], ReadSettings(invert=fixes.invert))
            maps = self.view(maps, None)
        yield from self._pass(maps, turned_about_x(output) if fixes.rotate_x else output, name)

    def write(
        self,
        name: str,
        volumes: Sequence[Volume],
        fixes: ReadSettings,
        defocus: float | None,
        path: Path,
        existing: Existing,
    ) -> Job[Written]:
        if defocus and self.model.card.ctf is None:
            yield Notice("This denoiser does not correct the CTF: the defocus is unused.", True)
        if defocus := self.defocus_for(name, defocus):
            yield Notice(f"{name}: flipping the phases for a defocus of {defocus:g} Å.")
        first = with_true_voxel_size(volumes[0], fixes)
        tile = self.predictor.tiling if self.model.from_easymode else None
        recipe = (
            sorted(volume.fingerprint() for volume in volumes),
            (first.voxel_size, first.origin, first.first_index, fixes.invert, fixes.rotate_x),
            (len(self.predictor.orientations), self.iterations, tile, defocus),
        )
        like = replace(
            first, stamp=stamp(self.model.digest(), recipe, OF_HALVES if volumes[1:] else DENOISED)
        )
        if path.exists() and stamp_of(path) is None:
            raise TomoloopError(
                f"{path} is no result of tomoloop's, and may be the tilt series or the whole "
                "reconstruction. Choose another --output."
            )
        if not existing.of(*volumes).is_due(path, like.stamp):
            return Written(name, (path,), skipped=True)
        with staged(path) as partial, new_mrc(partial, like, np.float32) as output:
            yield from self.fill(volumes, fixes, defocus, output)
        return Written(name, (path,))

    def _pass(self, maps: Maps, output: NDArray[Any], name: str) -> Job[None]:
        def store(region: Region, values: Tensor) -> None:
            require_finite(values)
            output[region.index] = values[0].cpu().numpy()
            release(output)

        yield from self.on_the_scale_of(maps).run(maps, store, name)

    def _notices(self, maps: Maps) -> Job[None]:
        yield from maps.notices()
        if len(maps.tomograms) == 2:
            yield from maps.check_halves()
        if self.model.card.method:
            yield from maps.other_scale(self.model.card)
