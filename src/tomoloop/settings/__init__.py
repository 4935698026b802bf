"""Every setting, declared once. Flags, forms and saved TOML derive from these models."""

from tomoloop.settings.base import Settings
from tomoloop.settings.denoising import DenoiserSettings, DenoiseSettings, DistillSettings
from tomoloop.settings.loop import LoopSettings
from tomoloop.settings.picking import ExportSettings, FindSettings, PickSettings
from tomoloop.settings.segmentation import (
    EvaluateSettings,
    ExtractSettings,
    LabelSettings,
    PredictSettings,
    ReadSettings,
    SegmentSettings,
)
from tomoloop.settings.training import TrainSettings

__all__ = [
    "DenoiseSettings",
    "DenoiserSettings",
    "DistillSettings",
    "EvaluateSettings",
    "ExportSettings",
    "ExtractSettings",
    "FindSettings",
    "LabelSettings",
    "LoopSettings",
    "PickSettings",
    "PredictSettings",
    "ReadSettings",
    "SegmentSettings",
    "Settings",
    "TrainSettings",
]
