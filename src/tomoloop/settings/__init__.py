"""Every setting, declared once. Flags, forms and saved TOML derive from these models."""

from tomoloop.settings.base import Settings
from tomoloop.settings.segmentation import (
    EvaluateSettings,
    ExtractSettings,
    LabelSettings,
    PredictSettings,
    ReadSettings,
    SegmentSettings,
)
from tomoloop.settings.training import LoopSettings, TrainSettings

__all__ = [
    "EvaluateSettings",
    "ExtractSettings",
    "LabelSettings",
    "LoopSettings",
    "PredictSettings",
    "ReadSettings",
    "SegmentSettings",
    "Settings",
    "TrainSettings",
]
