"""Tomograms to a trained denoiser."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tomoloop.engine.devices import Device
from tomoloop.engine.loop import Trainer
from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.geometry import as_shape, format_shape
from tomoloop.io.halves import Files, find_inputs, find_pairs
from tomoloop.io.models import EASYMODE_CROP, CtfCorrection, ModelCard
from tomoloop.io.volumes import find_volumes, name_of
from tomoloop.networks import plan
from tomoloop.settings.denoising import DenoiserSettings, DistillSettings
from tomoloop.tasks.cards import new_model
from tomoloop.tasks.denoise import recordings as reading
from tomoloop.tasks.denoise.crops import Recording
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.denoise.task import DenoisingTask
from tomoloop.tasks.model import Model
from tomoloop.tasks.tomogram import common_voxel_size
from tomoloop.tasks.training import prepare
from tomoloop.tasks.workbench.perform import perform

SMALLEST_CUBE = 16


def train_denoiser(settings: DenoiserSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(denoiser_trainer(settings), settings, stop)


def denoiser_trainer(settings: DenoiserSettings) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "denoise")
    inputs = find_inputs(settings)
    _check_method(settings)
    opened = yield from reading.open_all(inputs, settings)
    recordings, defoci = yield from reading.self_supervised(inputs, opened, settings)
    microscope = dict(settings.microscope)
    ctf = (
        CtfCorrection(defoci=dict(zip((f.name for f in inputs), defoci, strict=True)), **microscope)
        if defoci
        else None
    )
    model = _model(settings, device, parent, opened, method=settings.method, ctf=ctf)
    for maps in opened:
        yield from maps.other_scale(model.card)
    return (yield from _trainer(model, settings, device, recordings))


def distill(settings: DistillSettings, stop: threading.Event | None = None) -> Job[Any]:
    return perform(distiller(settings), settings, stop)


def distiller(settings: DistillSettings) -> Job[Trainer[Any]]:
    settings, device, parent = yield from prepare(settings, "denoise")
    if not (settings.data and settings.targets):
        raise TomoloopError("Give raw tomograms with --data, and denoised ones with --targets.")
    raw, targets = find_volumes(settings.data), find_volumes(settings.targets)
    pairs = find_pairs(raw, targets, "target", "--data and --targets")
    inputs = [Files(name_of(one[0]), one) for one in pairs]
    opened = yield from reading.open_all(inputs, settings)
    recordings = yield from reading.taught(inputs, opened, settings)
    model = _model(settings, device, parent, opened, method="distill")
    return (yield from _trainer(model, settings, device, recordings))


def _check_method(settings: DenoiserSettings) -> None:
    if settings.data and settings.method != "iso":
        raise TomoloopError(
            f"{settings.method} needs halves, from --even and --odd: within one map neighbouring "
            "voxels share their noise, so it would be learned as signal. For single maps use "
            "--method iso, or a general denoiser with `tomoloop denoise --method n2n`."
        )
    if settings.defocus and settings.method != "iso":
        raise TomoloopError(
            "Only --method iso corrects the CTF. Choose it, or leave out --defocus."
        )


def _model(
    settings: DenoiserSettings | DistillSettings,
    device: Device,
    parent: Model | None,
    opened: Sequence[Maps],
    **method: Any,
) -> Model:
    if parent and settings.resume:
        return parent
    smallest = as_shape(np.min([maps.shape for maps in opened], axis=0))
    turns = method["method"] in ("ddw", "iso")
    if turns and min(smallest) < SMALLEST_CUBE:
        thinnest = min(opened, key=lambda maps: min(maps.shape))
        raise TomoloopError(
            f"{thinnest.volume} is {format_shape(thinnest.shape)}, too thin to have its wedge "
            "filled. Use --method n2n."
        )
    arch = plan.arch_for(settings, device.handle.type)
    usual = plan.DENOISER_PRESETS[arch].crop if arch in plan.DENOISER_PRESETS else EASYMODE_CROP
    crop = np.minimum(parent.card.crop if parent else usual, min(smallest) if turns else smallest)
    if settings.depth:
        crop = np.maximum(crop, plan.MIN_CELLS * 2**settings.depth)
    voxel_size = common_voxel_size(maps.volume.voxel_size for maps in opened)
    described = {
        "task": "denoise",
        "features": ["denoised"],
        **method,
        **ModelCard.keys_for(voxel_size),
    }
    model = new_model(settings, device, parent, plan.Data(smallest), as_shape(crop), **described)
    if turns and len(set(model.card.crop)) > 1:
        raise TomoloopError("Crops are turned every way, so --size must be a cube: 48x48x48.")
    return model


def _trainer(
    model: Model,
    settings: DenoiserSettings | DistillSettings,
    device: Device,
    recordings: Sequence[Recording],
) -> Job[Trainer[Any]]:
    task = DenoisingTask(model, settings, device, recordings)
    yield Notice(
        f"Tomograms: {len(recordings)}. Data sets: {len(task.sampler.data_sets)}. "
        f"Crops for validation: {len(task.held_out)}."
    )
    if settings.validation and not task.held_out:
        yield Notice(
            "The tomograms are too small or too few to validate on, so the latest weights are "
            "kept.",
            warning=True,
        )
    yield task.describe(str(model.card.method))
    return task.trainer()
