"""Deciding a new model's network and crop."""

from collections.abc import Mapping
from typing import Any

from tomoloop.engine.devices import Device
from tomoloop.errors import TomoloopError
from tomoloop.geometry import Shape
from tomoloop.io.models import ModelCard
from tomoloop.networks import plan
from tomoloop.settings.base import flag
from tomoloop.settings.design import OF_OUR_NETWORKS, OTHER_NAMES
from tomoloop.tasks.model import Model


def presets_for(task: str, planar: bool) -> Mapping[str, plan.Preset]:
    if planar:
        return plan.PLANAR_PRESETS
    return plan.DENOISER_PRESETS if task == "denoise" else plan.PRESETS


def new_model(
    settings: Any,
    device: Device,
    parent: Model | None,
    data: plan.Data,
    crop: Shape | None = None,
    **described: Any,
) -> Model:
    """`crop` is the task's own default, and `described` is the rest of the card."""
    task = described["task"]
    presets = presets_for(task, bool(data.slices))
    if parent:
        _require_the_parents_design(settings, parent.card, data)
        arch = parent.card.arch
        spec = parent.card.network.model_copy(update={"out_channels": data.outputs})
        crop = plan.fit_crop(settings.size or crop or parent.card.crop, spec)
    else:
        arch = plan.arch_for(settings, device.handle.type)
        crop, spec = plan.plan(settings, arch, data, presets, settings.size or crop)
        if task == "denoise" and arch in plan.EASYMODE_NETWORKS:
            spec = spec.model_copy(update={"denoiser": True})
    card = ModelCard(title=settings.title, arch=arch, network=spec, crop=crop, **described)
    model = Model.new(card, settings.seed, getattr(settings, "pretrained", False) and not parent)
    if parent:
        model.adopt(parent)
    return model


def _require_the_parents_design(settings: Any, card: ModelCard, data: plan.Data) -> None:
    if data.channels != card.channels:
        raise TomoloopError(
            f"{settings.weights} takes {card.channels} channels, and the data have "
            f"{data.channels}. Leave out --weights."
        )
    spec = card.network
    levels, slices = getattr(spec, "levels", ()), getattr(spec, "slices", None)
    has = {
        "arch": OTHER_NAMES.get(card.arch, card.arch),
        "depth": len(levels),
        "filters": levels and levels[0].width,
        "kernel": levels and str(max(levels[0].kernel)),
        "dimensions": {None: "3d", 1: "2d"}.get(slices, "2.5d"),
    }
    names = ("arch", *OF_OUR_NETWORKS, "encoder", "decoder", "dimensions", "slices")
    for name in settings.changed(*(name for name in names if hasattr(settings, name))):
        if getattr(settings, name) != has.get(name, getattr(spec, name, None)):
            raise TomoloopError(
                f"{settings.weights} is a {card.arch} network, and fine-tuning cannot make it "
                f"{getattr(settings, name)}. Leave out {flag(name)} or --weights."
            )
