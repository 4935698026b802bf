"""Adding to a project's document. Each function returns the new one; none touches a source file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, Shape
from tomoloop.io.centres import centres_for, inside_volume, read_centres
from tomoloop.io.pairing import candidates, pair
from tomoloop.io.project.document import (
    PAINTED_BACKGROUND,
    Box,
    BoxKind,
    FeatureEntry,
    Link,
    ProjectFile,
    TomogramEntry,
)
from tomoloop.io.project.folder import Project
from tomoloop.io.training_sets import MAIN, find_sets, read_set
from tomoloop.io.volume import Volume, require_same_shape
from tomoloop.io.volumes import Source, read_volume
from tomoloop.settings import LabelSettings

# Okabe and Ito's palette, which people with colour blindness can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2")
BACKGROUND_DEPTH = 5


def with_features(document: ProjectFile, names: Iterable[str]) -> ProjectFile:
    for name in names:
        if name in document.feature_names:
            continue
        LabelSettings.parse({"feature": [*document.feature_names, name]})
        value = 1 + max((feature.value for feature in document.features), default=0)
        if value == PAINTED_BACKGROUND or "," in name:
            raise TomoloopError(
                f"A project holds up to {value - 1} features, named without commas."
            )
        feature = FeatureEntry(name=name, value=value, colour=COLOURS[(value - 1) % len(COLOURS)])
        document = document.but(features=(*document.features, feature))
    return document


def with_feature_renamed(document: ProjectFile, old: str, new: str) -> ProjectFile:
    others = document.but(features=tuple(f for f in document.features if f.name != old))
    if with_features(others, [new]) == others:
        raise TomoloopError(f"There is already a feature called {new}.")

    def name(feature: str) -> str:
        return new if feature == old else feature

    def renamed(entry: TomogramEntry) -> TomogramEntry:
        return entry.but(
            boxes=tuple(box.but(features=tuple(map(name, box.features))) for box in entry.boxes),
            references={name(feature): r for feature, r in entry.references.items()},
        )

    return document.but(
        features=tuple(feature.but(name=name(feature.name)) for feature in document.features),
        tomograms=tuple(map(renamed, document.tomograms)),
    )


def with_tomogram(project: Project, document: ProjectFile, volume: Volume) -> ProjectFile:
    assert volume.path
    for entry in document.tomograms:
        if entry.name.casefold() == volume.name.casefold():
            if project.resolve(entry.file).resolve() == volume.path.resolve():
                return document
            raise TomoloopError(
                f"{volume} has the same name as {project.resolve(entry.file)}, which is in the "
                "project. Rename it or, if it is another version, add it as a flavour."
            )
    entry = TomogramEntry(
        name=volume.name,
        file=project.link(volume.path),
        shape=volume.shape,
        header_voxel_size=volume.voxel_size,
    )
    return document.but(tomograms=(*document.tomograms, entry))


def owners(
    project: Project, files: Sequence[Source], current: TomogramEntry
) -> list[TomogramEntry]:
    """The tomogram that each file is named for. One file that names none is the current one's."""
    entries = {Path(entry.name + ".mrc"): entry for entry in project.document.tomograms}
    try:
        return [entries[Path(str(name))] for name in pair(files, list(entries), "tomogram")]
    except TomoloopError:
        if len(files) > 1:
            raise
        return [current]


def with_flavour(
    project: Project, name: str, files: Sequence[Path], current: TomogramEntry
) -> ProjectFile:
    if LabelSettings.parse({"feature": name}).feature != [name] or name == MAIN:
        raise TomoloopError(f"A flavour cannot be called {name}. Choose another name.")
    document = project.document
    for file, entry in zip(files, owners(project, files, current), strict=True):
        require_same_shape(read_volume(file), project.volume(entry))
        flavours = {**entry.flavours, name: project.link(file)}
        document = document.with_tomogram(entry.name, flavours=flavours)
    return document


def with_training_sets(project: Project, folders: Sequence[Path]) -> ProjectFile:
    document = project.document
    for found in map(read_set, find_sets(folders)):
        features = {feature for example in found.examples for feature in example.labels if feature}
        links = dict.fromkeys([*document.training_sets, project.link(found.path)])
        document = with_features(document, sorted(features)).but(training_sets=tuple(links))
    return document


def new_box(kind: BoxKind, features: Sequence[str], centre: Any, edge: int, shape: Shape) -> Box:
    """A background box is small, so that one click is unlikely to cover the real feature."""
    size = {
        "slice": (1, edge, edge),
        "volume": (edge // 2, edge, edge),
        "background": (BACKGROUND_DEPTH, edge // 2, edge // 2),
    }[kind]
    region = Region.around(centre, size) & Region.of(shape)
    return Box(kind=kind, features=tuple(features), start=region.start, size=region.shape)


def with_box_lists(
    project: Project,
    files: Sequence[Path],
    current: TomogramEntry,
    like: tuple[BoxKind, Sequence[str], int],
) -> ProjectFile:
    """Add a box of the kind, features and edge in `like` at each listed centre."""
    document, (kind, features, edge) = project.document, like
    volumes = {entry.name: project.volume(entry) for entry in document.tomograms}
    for file, owner in zip(files, owners(project, files, current), strict=True):
        for name, centres in _listed_centres(volumes, owner.name, file).items():
            entry = document.tomogram(name)
            inside = centres[inside_volume(centres, volumes[name])]
            boxes = [new_box(kind, features, centre, edge, entry.shape) for centre in inside]
            document = document.with_tomogram(
                name, boxes=tuple(dict.fromkeys([*entry.boxes, *boxes]))
            )
    return document


def _listed_centres(volumes: dict[str, Volume], owner: str, file: Path) -> dict[str, Any]:
    """A list that names tomograms serves those of them that the project has."""
    names = sorted(set(read_centres(file).names or []))
    named = [v for v, fits in zip(volumes, candidates(list(volumes), names), strict=True) if fits]
    chosen = [volumes[name] for name in named or [owner]]
    return {v.name: c for v, c in zip(chosen, centres_for(chosen, [file]), strict=True)}


def relinked(project: Project, folder: Path) -> ProjectFile:
    """Look for each missing file by name below `folder`, where only one has that name."""
    found: dict[str, list[Path]] = {Path(link.relative).name: [] for link in project.missing()}
    for path in folder.rglob("*"):
        found.get(path.name, []).append(path)
    new = {
        link: project.link(paths[0])
        for link in project.missing()
        if len(paths := found[Path(link.relative).name]) == 1
    }

    def swap(value: Any) -> Any:
        if isinstance(value, Link):
            return new.get(value, value)
        if isinstance(value, BaseModel):
            return value.model_copy(update=swap(dict(value)))
        if isinstance(value, dict):
            return {key: swap(item) for key, item in value.items()}
        return tuple(map(swap, value)) if isinstance(value, tuple) else value

    document: ProjectFile = swap(project.document)
    return document
