"""Settings of `train`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tomoloop.settings.base import Settings
from tomoloop.settings.types import Angstrom, Device, Location, Locations, Name, Size

DEFAULT_MINUTES = 5.0

Architecture = Literal["auto", "small", "medium", "large"]


class LoopSettings(Settings):
    """What the training loop needs to know, whatever the task."""

    alternatives = frozenset({"minutes", "epochs"})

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
    learning_rate: float = Field(default=1e-2, gt=0, le=1)
    """The highest learning rate. It warms up, holds, then falls to zero as the budget ends."""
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


class TrainSettings(LoopSettings):
    """Train a segmentation network on training sets."""

    data: Locations = Field(default_factory=list)
    """Training sets, or folders of them."""
    project: Location | None = None
    """A project folder: train on its annotations and imported sets."""
    arch: Architecture = "auto"
    """The network's size. auto is small on a CPU, medium on Apple GPUs and large with CUDA."""
    weights: Location | None = None
    """Fine-tune this model instead of starting from random weights."""
    size: Size | None = None
    """Size of the random crops as ZxYxX. By default it suits the network and the boxes."""
    batch_size: int | None = Field(default=None, ge=1, le=1024)
    """Crops in a batch. By default it suits the network."""
    apix: Angstrom | None = None
    """The model's voxel size in Å. Sets at another are resampled; sets with none are given it."""
    bce: float = Field(default=1.0, ge=0, le=100)
    """Weight of binary cross-entropy in the loss."""
    dice: float = Field(default=1.0, ge=0, le=100)
    """Weight of the Dice loss."""
    foreground: float = Field(default=0.6, ge=0, le=1)
    """Share of the crops that are centred near a feature."""
    validation: float = Field(default=0.1, ge=0, le=0.5)
    """Share of the boxes that are held out for validation."""
    augment: bool = True
    """Flip, turn, tilt, scale and shade the crops, and mix their flavours."""

    @model_validator(mode="after")
    def _some_loss(self) -> Self:
        if not (self.bce or self.dice):
            raise ValueError("--bce and --dice cannot both be 0")
        return self
