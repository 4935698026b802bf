"""`project.json`: a project's tomograms, features and boxes. Every model here is immutable."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, Shape, Vector
from tomoloop.io.documents import Document
from tomoloop.settings import ReadSettings
from tomoloop.settings.types import Angstrom, Feature, Name, Size

# Values in the painted annotation. Features take those in between.
UNPAINTED, PAINTED_BACKGROUND, PAINTED_IGNORE = 0, 254, 255

BoxKind = Literal["slice", "volume", "background"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Link(Frozen):
    """A file outside the project. One of its two paths holds whether it moves along or stays."""

    relative: str
    absolute: str


class FeatureEntry(Frozen):
    name: Feature
    value: int = Field(gt=UNPAINTED, lt=PAINTED_BACKGROUND)
    colour: Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]


class Box(Frozen):
    """Vouches that, for its features, whatever is not painted inside it is background."""

    kind: BoxKind
    features: tuple[Feature, ...]
    start: Shape
    size: Size

    @property
    def region(self) -> Region:
        return Region.of(self.size, self.start)


class Reference(Frozen):
    """Labels to score results against. Training never sees them."""

    file: Link
    values: tuple[int, ...]
    ignore_label: int | None = None


class TomogramEntry(Frozen):
    name: str = Field(pattern=r"^[^/\\]*[^/\\.][^/\\]*$")
    file: Link
    shape: Size
    header_voxel_size: Vector | None = None
    apix: Angstrom | None = None
    """Set by the user, in place of the header's."""
    invert: bool = False
    flavours: dict[Name, Link] = Field(default_factory=dict)
    references: dict[Feature, Reference] = Field(default_factory=dict)
    boxes: tuple[Box, ...] = ()

    @property
    def voxel_size(self) -> Vector | None:
        return (self.apix, self.apix, self.apix) if self.apix else self.header_voxel_size

    @property
    def corrections(self) -> ReadSettings:
        return ReadSettings(override_header_apix=self.apix, invert=self.invert)


class ProjectFile(Document, Frozen):
    kind: ClassVar[str] = "project"
    features: tuple[FeatureEntry, ...] = ()
    tomograms: tuple[TomogramEntry, ...] = ()
    training_sets: tuple[Link, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def feature(self, name: str) -> FeatureEntry:
        return self.features[self.feature_names.index(name)]

    def tomogram(self, name: str) -> TomogramEntry:
        for entry in self.tomograms:
            if entry.name == name:
                return entry
        raise TomoloopError(f"{name} is no longer in the project.")

    def with_tomogram(self, name: str, **changes: Any) -> Self:
        edited = (entry.but(**changes) if entry.name == name else entry for entry in self.tomograms)
        return self.but(tomograms=tuple(edited))
