"""Settings of `pick`."""

from typing import Literal

from pydantic import Field

from tomoloop.settings.base import Settings
from tomoloop.settings.types import Angstrom, Features, Location, Sources


class FindSettings(Settings):
    """How to turn a segmentation into points."""

    threshold: float = Field(default=0.5, gt=0, le=1)
    """The lowest probability that counts."""
    spacing: Angstrom | None = None
    """In Å: the least distance between particles, or the step along filaments. By default
    particles may touch, and the step is a filament's width."""
    size: float | None = Field(default=None, ge=0)
    """The smallest particle in Å³. By default a quarter of the tomogram's typical one."""
    centroid: bool = False
    """Take each connected object's centroid, without splitting particles that touch."""
    filament: bool = False
    """Trace filaments, and pick along them."""
    length: float = Field(default=500, ge=0)
    """The shortest filament in Å."""


class ExportSettings(Settings):
    """How to write points for another program."""

    format: Literal["warp", "relion4", "relion5", "imod"] = "warp"
    """Whose conventions to follow."""
    tomograms: Location | None = None
    """RELION's tomograms.star or a folder of .tomostar files, for the tilt series' names."""
    tilt_apix: Angstrom | None = None
    """The tilt series' pixel size in Å. relion4 needs this or --tomograms."""


class PickSettings(ExportSettings, FindSettings):
    """Turn segmentations into particle coordinates."""

    feature: Features = Field(min_length=1, max_length=1)
    """The feature to pick."""
    data: Sources = Field(min_length=1)
    """Segmentations named `<tomogram>__<feature>`: files, folders, globs or .txt lists."""
    output: Location
    """The folder for `<tomogram>__<feature>_coords.star` or `.mod`."""
    override_header_apix: Angstrom | None = None
    """The segmentations' true voxel size in Å, where their headers are wrong or empty."""
    overwrite: bool = False
    """Replace existing picks instead of skipping finished ones."""
