"""Settings of `extract`, `segment` and `evaluate`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tomoloop.settings.base import Settings
from tomoloop.settings.types import (
    Angstrom,
    Classes,
    Devices,
    Features,
    Flavours,
    Location,
    Size,
    Sources,
)


class ReadSettings(Settings):
    """Corrections to what a tomogram's file says."""

    override_header_apix: Angstrom | None = None
    """The tomograms' true voxel size in Å, where their headers are wrong or empty."""
    invert: bool = False
    """Invert the tomograms' contrast."""
    rotate_x: bool = False
    """Turn the tomograms by 90° about x, for files that are thin along y."""


class LabelSettings(Settings):
    """Label volumes, and what their values mean."""

    labels: Sources = Field(default_factory=list)
    """Label volumes: files, folders, globs or .txt lists. They pair with the data by name."""
    feature: Features = Field(default_factory=list)
    """What the masks show. With several names, each mask's file name must hold one of them."""
    classes: Classes = Field(default_factory=dict)
    """The feature of each label value, as 1=membrane,2=ribosome. Other values are background."""
    ignore_label: int | None = None
    """The label value of voxels that nobody vouches for."""

    @model_validator(mode="after")
    def _one_meaning_for_each_value(self) -> Self:
        if self.feature and self.classes:
            raise ValueError("Give --feature or --classes, not both")
        if self.ignore_label in self.classes:
            raise ValueError(f"The value {self.ignore_label} is in --classes and --ignore-label")
        if len({name.casefold() for name in self.features}) < len(self.features):
            raise ValueError("Two features differ only in letter case; rename one")
        return self

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys([*self.feature, *self.classes.values()]))


class ExtractSettings(ReadSettings, LabelSettings):
    """Cut tomograms and their labels into a training set."""

    data: Sources = Field(default_factory=list)
    """Tomograms: files, folders, globs or .txt lists."""
    project: Location | None = None
    """A project folder: take its annotations and boxes instead of --data and --labels."""
    output: Location
    """The folder of the new training set."""
    size: Size | None = None
    """Box size as ZxYxX, after resampling. By default it suits the tomograms."""
    apix: Angstrom | None = None
    """Resample to this voxel size in Å. By default the tomograms' own."""
    apix_z: Angstrom | None = None
    """The voxel size along z in Å, if it should differ from --apix."""
    boxes: Sources = Field(default_factory=list)
    """Box centres as STAR, CSV or IMOD model files. By default boxes cover the whole volume."""
    boxes_apix: Angstrom | None = None
    """The size in Å of the pixels that --boxes counts in, if the file does not say."""
    max_boxes: int = Field(default=64, ge=1, le=100_000)
    """The most boxes to take from one tomogram when they cover the whole volume."""
    flavour: Flavours = Field(default_factory=dict)
    """Other versions of the tomograms (denoised, halves) as NAME=PATH..., mixed in training."""
    overwrite: bool = False
    """Replace an existing training set."""


class PredictSettings(ReadSettings):
    """How to run a model over a tomogram."""

    model: Location | None = None
    """A run folder, a weights file (ours or easymode's .h5), or a name in the library."""
    features: Features = Field(default_factory=list)
    """Models from the library or, with --model, which of its features to segment."""
    tta: int = Field(default=1, ge=1, le=16)
    """Average over this many orientations: a little more accurate, and that many times slower."""
    tile: Size | None = None
    """Voxels to predict at a time, as ZxYxX. It affects only easymode's networks' results."""
    overlap: int | None = Field(default=None, ge=0, le=1024)
    """For easymode's networks: voxels to discard at each face of a tile. By default 32."""
    xla: bool = False
    """Compile the network. It starts slowly, and on a CPU it needs a C++ compiler."""
    gpu: Devices = "auto"

    @model_validator(mode="after")
    def _some_model(self) -> Self:
        if not (self.model or self.features):
            raise ValueError("Give a --model, or the names of models from `tomoloop list`")
        return self


class SegmentSettings(PredictSettings):
    """Segment tomograms with a trained model."""

    data: Sources = Field(min_length=1)
    """Tomograms: files, folders, globs or .txt lists."""
    output: Location = Path("segmented")
    """The folder for `<tomogram>__<feature>.mrc`."""
    format: Literal["int8", "uint16", "float32"] = "int8"
    """int8 holds probability x 127, uint16 probability x 255."""
    overwrite: bool = False
    """Replace existing outputs instead of skipping finished ones."""


class EvaluateSettings(LabelSettings):
    """Score segmentations against reference labels."""

    prediction: Sources = Field(min_length=1)
    """Segmentations: files, folders, globs or .txt lists."""
    tolerance: float = Field(default=2, ge=0, le=20)
    """In the tolerant scores, a voxel is right if it lies within this many voxels of a match."""
    output: Location | None = None
    """A folder for evaluation.json, evaluation.csv and evaluation.png."""
