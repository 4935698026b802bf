"""Settings of `train`, and those that it shares with other tasks."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tomoloop.settings.augmentation import VolumeAugmentSettings
from tomoloop.settings.base import Settings
from tomoloop.settings.design import DimensionSettings
from tomoloop.settings.loop import LoopSettings
from tomoloop.settings.types import Angstrom, Location, Locations, Seed, Share, Weight, Weights


class ToolSettings(Settings):
    """What to do instead of training. These are never saved."""

    section = "Instead of training"

    check: bool = False
    """Describe the network: its layers, receptive field and memory, and whether the crop fits."""
    find_batch_size: bool = False
    """Time the network at doubling batch sizes. Nothing is written."""
    preview: int | None = Field(default=None, ge=1, le=1000)
    """Write this many crops, as the network is fed them, to `preview` in the run folder."""
    export_validation: bool = False
    """Write the validation patches to `validation` in the run folder."""

    @property
    def trains(self) -> bool:
        return not self.changed(*ToolSettings.model_fields)


class BatchSettings(Settings):
    section = "Batches and validation"

    batch_size: int | None = Field(default=None, ge=1, le=1024)
    """Crops in a batch, over all devices. By default it suits the network."""
    patches_per_epoch: int | None = Field(default=None, ge=1, le=100_000)
    """Crops between two validations, instead of --steps-per-epoch."""
    validation: float = Field(default=0.1, ge=0, le=0.5)
    """Share of the data that is held out for validation."""
    validation_seed: Seed | None = None
    """Seeds the choice of what is held out. By default --seed."""


class SplitSettings(Settings):
    section = "Batches and validation"

    split: Literal["box", "tomogram"] = "box"
    """Hold out parts of any tomogram, or whole tomograms."""


class TaskSettings(ToolSettings, BatchSettings, LoopSettings):
    """What every task trains with."""

    @property
    def split_seed(self) -> int:
        return self.seed if self.validation_seed is None else self.validation_seed


class ClassLossSettings(Settings):
    section = "Loss"

    class_weights: Weights = Field(default_factory=dict)
    """How much each class counts, as membrane=2,ribosome=0.5. The rest count 1."""
    logit_penalty: Weight = 0
    """Weight of the mean squared logit, which curbs overconfidence."""


class LossSettings(ClassLossSettings):
    section = "Loss"

    bce: Weight = 1.0
    """Weight of cross-entropy in the loss."""
    dice: Weight = 1.0
    """Weight of the Dice loss."""
    generalised_dice: Weight = 0
    """Weight of the generalised Dice loss, which pools the features by their inverse sizes."""
    focal: Weight = 0
    """Weight of the focal loss."""
    focal_gamma: float = Field(default=2, ge=0, le=10)
    """How strongly the focal loss discounts easy voxels."""

    @model_validator(mode="after")
    def _some_loss(self) -> Self:
        if not (self.bce or self.dice or self.generalised_dice or self.focal):
            raise ValueError("--bce and --dice cannot both be 0 without another loss")
        if self.changed("focal_gamma") and not self.focal:
            raise ValueError("--focal-gamma needs a weight for --focal")
        return self


class TrainSettings(
    VolumeAugmentSettings, LossSettings, SplitSettings, DimensionSettings, TaskSettings
):
    """Train a segmentation network on training sets."""

    command = "train"
    movable = frozenset({"data", "project", "weights"})

    data: Locations = Field(default_factory=list)
    """Training sets (folders, .tar or .scnt), or folders of them."""
    project: Location | None = None
    """A project folder: train on its annotations and imported sets."""
    exclusive: bool = False
    """Each voxel has one class at most: a softmax, and a label map among the results."""
    apix: Angstrom | None = None
    """The model's voxel size in Å. Sets at another are resampled; sets with none are given it."""
    foreground: Share = 0.6
    """Share of the crops that are centred near a feature."""
    normalization: Literal["auto", "global", "local"] = "auto"
    """global trusts that the boxes were normalised by tomogram. local normalises each box, and in
    prediction each tile, by itself. auto follows the sets' metadata."""
    cache: bool = False
    """Hold the boxes in memory even if they seem not to fit. Those that fit always are."""
