"""Settings of `neurons`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tomoloop.settings.base import Settings
from tomoloop.settings.training import ClassLossSettings, TaskSettings
from tomoloop.settings.types import Device, Inputs, Location, split_commas

Neurites = Literal["all", "apical", "basal", "axon"]
NodeFeature = Literal["path_distance", "diameter", "radial_distance", "position", "branch", "type"]
GraphArchitecture = Literal["default", "morphoclass"]


class TableSettings(Settings):
    table: Location | None = None
    """A CSV with the columns `file`, `label` and, optionally, `group`."""
    root: Location | None = None
    """The folder that its files are relative to. By default the table's own."""


class NeuronSettings(ClassLossSettings, TaskSettings, TableSettings):
    """Train a classifier of neuron morphologies."""

    command = "neurons train"
    movable = frozenset({"table", "validation_table", "root", "weights"})

    validation_table: Location | None = None
    """Neurons to validate on. By default whole groups of --table are held out."""
    neurites: Neurites = "all"
    """Which trees to use."""
    features: Annotated[list[NodeFeature], BeforeValidator(split_commas)] = Field(
        default_factory=list
    )
    """Of path_distance, diameter, radial_distance, position, branch and type. By default all, or
    the first two for morphoclass."""
    scaler: Literal["robust", "minmax"] = "robust"
    """How features are scaled. It is fitted on the training neurons alone."""
    arch: GraphArchitecture = "default"
    """Our network, or a baseline in the shape of morphoclass's."""
    augment: bool = True
    """Mirror, rescale and prune the trees, and jitter their features."""


class CrossValidateSettings(NeuronSettings):
    """Train once for each fold, and score every neuron with the model that never saw its group."""

    command = "neurons cross-validate"

    folds: int = Field(default=5, ge=2, le=100)
    """How many, unless the table has a `fold` column. The budget is for each."""


class NeuronModelSettings(Settings):
    model: Location
    """A run folder or a weights file."""
    gpu: Device = "auto"


class NeuronPredictSettings(NeuronModelSettings):
    """Classify morphologies."""

    data: Inputs = Field(min_length=1)
    """SWC, ASC or H5 files, folders, globs or .txt lists."""
    output: Location
    """A CSV, for the columns `file`, `label` and `p_<class>`."""
    overwrite: bool = False
    """Replace it if it exists."""


class NeuronEvaluateSettings(NeuronModelSettings, TableSettings):
    """Score a model on labelled morphologies."""

    output: Location | None = None
    """A folder for confusion.csv."""
