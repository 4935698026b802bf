"""Settings of `train`."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from tomoloop.settings.base import Settings
from tomoloop.settings.types import Angstrom, Device, Location, Locations, Name, Size

DEFAULT_MINUTES = 5.0

Architecture = Literal[
    "auto",
    "small",
    "medium",
    "large",
    "unet-membrain-groupnorm",
    "unet-membrain-groupnorm-lite",
    "unet-membrain",
    "unet-easymode",
]
OTHER_NAMES = {
    "current": "unet-membrain-groupnorm",
    "unet-membrain-groupnorm-sgd": "unet-membrain-groupnorm",
    "old": "unet-membrain",
    "lite": "unet-easymode",
}


class LoopSettings(Settings):
    """What the training loop needs to know, whatever the task."""

    alternatives = frozenset({"minutes", "epochs"})
    movable: ClassVar[frozenset[str]] = frozenset()
    """Inputs, which may move, from a cluster's scratch disk for instance, before a run resumes."""

    title: Name
    """The model's name."""
    output: Location | None = None
    """The run folder. By default `./<title>/`."""
    minutes: float | None = Field(default=None, gt=0, le=100_000)
    """Train for this long. With neither this nor --epochs, for 5 minutes."""
    epochs: int | None = Field(default=None, ge=1, le=1_000_000)
    """Train for this many epochs."""
    steps_per_epoch: int = Field(default=100, ge=1, le=100_000)
    """Batches between two validations and checkpoints."""
    optimiser: Literal["auto", "muon", "adamw"] = "auto"
    """auto is Muon for our networks, and AdamW for easymode's."""
    lr_start: float | None = Field(default=None, gt=0, le=1)
    """The learning rate after a brief warm-up. By default 0.01 for Muon and 0.001 for AdamW, and
    0.3 times that with --weights."""
    lr_end: float = Field(default=0, ge=0, le=1)
    """The learning rate that it falls to as the budget ends."""
    seed: int = Field(default=0, ge=0, le=2**31 - 1)
    """Seeds the first weights, the validation split, the crops and their augmentation."""
    resume: bool = False
    """Go on with the interrupted run in the run folder, with its saved settings."""
    gpu: Device = "auto"
    """A CUDA device's number, mps or cpu. auto takes the fastest that is present."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes and self.epochs:
            raise ValueError("Give --epochs or --minutes, not both")
        return self

    @property
    def folder(self) -> Path:
        return self.output or Path(self.title)


class NetworkSettings(LoopSettings):
    """What all convolutional networks train with."""

    arch: Architecture = "auto"
    """Our network's size, or one of easymode's. auto is small on a CPU, medium on Apple GPUs and
    large with CUDA."""
    weights: Location | None = None
    """Fine-tune this model instead of starting from random weights."""
    size: Size | None = None
    """Size of the random crops as ZxYxX. By default it suits the network and the boxes."""
    batch_size: int | None = Field(default=None, ge=1, le=1024)
    """Crops in a batch. By default it suits the network."""
    validation: float = Field(default=0.1, ge=0, le=0.5)
    """Share of the data that is held out for validation."""
    xla: bool = False
    """Compile the network. It starts slowly, and on a CPU it needs a C++ compiler."""

    @field_validator("arch", mode="before")
    @classmethod
    def _other_names(cls, arch: Any) -> Any:
        return OTHER_NAMES.get(str(arch), arch)


class TrainSettings(NetworkSettings):
    """Train a segmentation network on training sets."""

    movable = frozenset({"data", "project", "weights"})

    data: Locations = Field(default_factory=list)
    """Training sets (folders, .tar or .scnt), or folders of them."""
    project: Location | None = None
    """A project folder: train on its annotations and imported sets."""
    apix: Angstrom | None = None
    """The model's voxel size in Å. Sets at another are resampled; sets with none are given it."""
    bce: float = Field(default=1.0, ge=0, le=100)
    """Weight of binary cross-entropy in the loss."""
    dice: float = Field(default=1.0, ge=0, le=100)
    """Weight of the Dice loss."""
    foreground: float = Field(default=0.6, ge=0, le=1)
    """Share of the crops that are centred near a feature."""
    augment: bool = True
    """Flip, turn, tilt, scale and shade the crops, and mix their flavours."""

    normalization: Literal["auto", "global", "local"] = "auto"
    """global trusts that the boxes were normalised by tomogram. local normalises each box, and in
    prediction each tile, by itself. auto follows the sets' metadata."""
    cache: bool = False
    """Hold the boxes in memory even if they seem not to fit. Those that fit always are."""

    @model_validator(mode="after")
    def _some_loss(self) -> Self:
        if not (self.bce or self.dice):
            raise ValueError("--bce and --dice cannot both be 0")
        return self
