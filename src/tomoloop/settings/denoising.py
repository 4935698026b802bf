"""Settings of `train-denoiser`, `distill` and `denoise`."""

import math
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tomoloop.settings.augmentation import ReflectionSettings
from tomoloop.settings.base import Settings
from tomoloop.settings.design import DesignSettings
from tomoloop.settings.segmentation import ReadSettings
from tomoloop.settings.training import SplitSettings, TaskSettings
from tomoloop.settings.types import Defocus, Devices, Inputs, Location, Share, Size, TiltRange

Method = Literal["n2n", "ddw", "iso"]


class Microscope(Settings):
    """What the contrast transfer function depends on, beside the defocus."""

    section = "CTF"

    voltage: float = Field(default=300, ge=20, le=3000)
    """For the CTF: the voltage in kV."""
    cs: float = Field(default=2.7, ge=0, le=20)
    """For the CTF: the spherical aberration in mm."""
    amplitude_contrast: float = Field(default=0.1, gt=0, lt=1)
    """For the CTF: the share of amplitude contrast."""
    phase_flipped: bool = False
    """The reconstruction has flipped the phases already, so correct only the amplitudes."""

    @property
    def wavelength(self) -> float:
        """In Å."""
        volts = 1000 * self.voltage
        return 12.2643 / math.sqrt(volts * (1 + 0.978476e-6 * volts))


class HalvesSettings(Settings):
    """Tomograms, whole or as two halves with independent noise."""

    data: Inputs = Field(default_factory=list)
    """Whole reconstructions: files, folders, globs or .txt lists."""
    even: Inputs = Field(default_factory=list)
    """Reconstructions from the even frames or tilts, instead of --data."""
    odd: Inputs = Field(default_factory=list)
    """Those from the odd ones. They pair with --even by name."""
    defocus: Defocus | None = None
    """In Å, for iso's CTF correction."""
    table: Location | None = None
    """A CSV with a row for each `tomogram`, and its `tilt_min` and `tilt_max` or its `defocus`."""


class SpecimenSettings(
    ReflectionSettings, SplitSettings, DesignSettings, TaskSettings, ReadSettings
):
    """What all denoisers' training has in common."""

    mask: Inputs = Field(default_factory=list)
    """Volumes that are nonzero in the specimen, paired by name. By default it is detected."""
    specimen: Share = 0.85
    """Share of the crops that are centred in the specimen."""


class DenoiserSettings(Microscope, HalvesSettings, SpecimenSettings):
    """Train a denoiser on the tomograms themselves."""

    command = "train-denoiser"
    movable = frozenset({"data", "even", "odd", "mask", "tilt_files", "table", "weights"})

    method: Method = "n2n"
    """n2n is Noise2Noise. ddw (DeepDeWedge) and iso (IsoNet2) also fill the missing wedge."""
    tilt_range: TiltRange | None = None
    """MIN,MAX in degrees, for ddw and iso. By default it is estimated from each spectrum."""
    tilt_files: Inputs = Field(default_factory=list)
    """.tlt files with each tomogram's tilt angles, paired by name."""
    added_noise: float = Field(default=1.5, ge=0, le=4)
    """For iso from single maps: add up to this much noise to the input, in map deviations."""

    @property
    def microscope(self) -> Microscope:
        return Microscope(**{name: getattr(self, name) for name in Microscope.model_fields})

    @model_validator(mode="after")
    def _one_source_of_tilts(self) -> Self:
        if self.tilt_range and self.tilt_files:
            raise ValueError("Give --tilt-range or --tilt-files, not both")
        return self


class DistillSettings(SpecimenSettings):
    """Train one general denoiser to imitate the results of others."""

    command = "distill"
    movable = frozenset({"data", "targets", "mask", "weights"})

    data: Inputs = Field(default_factory=list)
    """Raw tomograms: files, folders, globs or .txt lists. Each folder counts as one data set."""
    targets: Inputs = Field(default_factory=list)
    """The same tomograms, denoised. They pair with --data by name."""


class DenoiserChoice(Settings):
    """How to run a denoiser."""

    model: Location | None = None
    """A run folder, a weights file, or a name in the library."""
    method: Method | None = None
    """Instead of --model: easymode's general denoiser of this method. By default n2n."""
    tta: int = Field(default=1, ge=1, le=16)
    """Average over this many orientations. Our own denoisers have 4 that keep the wedge."""
    iter: int = Field(default=1, ge=1, le=10)
    """Denoise the result again, this many times in all. It adds contrast, and artefacts."""
    batch: int = Field(default=1, ge=1, le=256)
    """Tiles to run at once. It can fill a GPU, and does not change the result."""
    tile: Size | None = None
    """Voxels to denoise at a time, as ZxYxX. It affects only easymode's networks' results."""
    gpu: Devices = "auto"

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.model and self.method:
            raise ValueError("Give --model or --method, not both")
        return self


class DenoiseSettings(DenoiserChoice, HalvesSettings, ReadSettings):
    """Denoise tomograms."""

    output: Location = Path("denoised")
    """The folder for `<tomogram>.mrc`."""
    overwrite: bool = False
    """Replace existing outputs instead of skipping finished ones."""
