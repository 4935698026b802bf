"""Deciding a new model's network, crop and preprocessing."""

from typing import Any

import numpy as np

from tomoloop.engine.devices import Device
from tomoloop.geometry import as_shape
from tomoloop.io.models import EASYMODE_CROP, ModelCard
from tomoloop.networks import plan
from tomoloop.settings import TrainSettings
from tomoloop.settings.networks import ResidualSpec
from tomoloop.tasks.model import Model
from tomoloop.tasks.segment.examples import Examples


def plan_card(
    settings: TrainSettings, device: Device, parent: Model | None, examples: Examples
) -> ModelCard:
    box = as_shape(np.median([example.image.shape for example in examples.items], axis=0))
    arch = plan.resolve(settings.arch, device.handle.type)
    if parent:
        arch, crop, spec = parent.card.arch, settings.size or parent.card.crop, parent.card.network
    elif arch in plan.EASYMODE_NETWORKS:
        crop, spec = settings.size or EASYMODE_CROP, plan.EASYMODE_NETWORKS[arch]
    else:
        spacing = examples.voxel_size or (1, 1, 1)
        crop = settings.size or plan.default_crop(plan.PRESETS[arch], box, spacing)
        spec = plan.plan_unet(plan.PRESETS[arch], crop, spacing, len(examples.features))
    spec = spec.model_copy(update={"out_channels": len(examples.features)})
    normalization: Any = "local" if settings.normalization == "local" else "global_mad"
    if settings.normalization == "auto" and len(examples.normalizations) == 1:
        # Our own networks never hold a statistic of the tile unless they are told to.
        known = {"global_std", "local"} if isinstance(spec, ResidualSpec) else {"global_std"}
        normalization = next(iter(examples.normalizations & known), normalization)
    return ModelCard(
        title=settings.title,
        features=examples.features,
        normalization=normalization,
        arch=arch,
        network=spec,
        crop=plan.fit_crop(crop, spec),
        **ModelCard.keys_for(examples.voxel_size),
    )
