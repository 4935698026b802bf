"""Settings of `nuclei` and `patches`."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from tomoloop.settings.augmentation import AugmentSettings
from tomoloop.settings.base import Settings, with_default
from tomoloop.settings.design import DecoderSettings, EncoderSettings
from tomoloop.settings.loop import Schedule
from tomoloop.settings.training import ClassLossSettings, LossSettings, TaskSettings
from tomoloop.settings.types import Classes, Device, Inputs, Location, Weight


class NucleusMasks(Settings):
    instances: Inputs = Field(default_factory=list)
    """Masks with a number for each nucleus: PNG, TIFF, .npy or .mat. They pair by name."""
    types: Inputs = Field(default_factory=list)
    """Masks with each nucleus's type, from 1. A .mat of instances may hold them as type_map."""
    classes: Classes = Field(default_factory=dict)
    """Names for the types' values, as 1=immune,2-3=tumour. Values of one name are merged."""

    def type_names(self, count: int, usual: Sequence[str] = ()) -> list[str]:
        """For the values from 1 to `count`."""
        names = [*usual, *(f"type_{value}" for value in range(len(usual) + 1, count + 1))]
        return [self.classes.get(value, name) for value, name in enumerate(names[:count], 1)]


class SourceSplitSettings(Settings):
    section = "Batches and validation"

    split: Literal["source", "file"] = "source"
    """Hold out whole source images, of which slide_3_017 is a tile of slide_3, or single files."""


class NucleiSettings(
    AugmentSettings, LossSettings, DecoderSettings, SourceSplitSettings, TaskSettings, NucleusMasks
):
    """Train a network that outlines nuclei and tells their types."""

    command = "nuclei train"
    movable = frozenset({"images", "instances", "types", "weights"})

    images: Inputs = Field(default_factory=list)
    """H&E or fluorescence images: files, folders, globs or .txt lists."""
    flow: Weight = 1.0
    """Weight of the flows' squared error."""
    logit_penalty: Weight = with_default(LossSettings, "logit_penalty", 0.001)
    schedule: Schedule = with_default(TaskSettings, "schedule", "cosine")


class ImagePredictSettings(Settings):
    model: Location
    """A run folder or a weights file."""
    data: Inputs = Field(min_length=1)
    """Images: files, folders, globs or .txt lists."""
    output: Location
    """The folder for the results."""
    overwrite: bool = False
    """Replace existing results."""
    gpu: Device = "auto"


class NucleiPredictSettings(ImagePredictSettings):
    """Outline the nuclei in images."""

    tta: int = Field(default=1, ge=1, le=8)
    """Average over this many orientations."""
    tile: int | None = Field(default=None, ge=32)
    """Pixels along the edge of a tile. Instances are traced after the tiles are joined."""
    min_area: int | None = Field(default=None, ge=1)
    """The smallest nucleus, in pixels. By default 15% of the typical one in training."""


class NucleiEvaluateSettings(NucleusMasks):
    """Score predicted nuclei against reference masks."""

    prediction: Inputs = Field(min_length=1)
    """The folder that `nuclei predict` wrote, or its `__instances.tif` files."""
    output: Location | None = None
    """A folder for evaluation.csv."""


class PatchSettings(
    AugmentSettings, ClassLossSettings, EncoderSettings, SourceSplitSettings, TaskSettings
):
    """Train a classifier of image patches."""

    command = "patches train"
    movable = frozenset({"data", "weights"})

    data: Inputs = Field(default_factory=list)
    """A folder that holds a folder of patches for each class."""


class PatchPredictSettings(ImagePredictSettings):
    """Classify patches, or map the classes over images of more than twice their size."""

    overlap: float = Field(default=0.5, ge=0, le=0.95)
    """In a map, the share by which neighbouring patches overlap."""


class PatchEvaluateSettings(Settings):
    """Score a classifier on patches of known class."""

    model: Location
    """A run folder or a weights file."""
    data: Inputs = Field(min_length=1)
    """A folder that holds a folder of patches for each class."""
    output: Location | None = None
    """A folder for confusion.csv."""
    gpu: Device = "auto"
