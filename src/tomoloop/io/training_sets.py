"""Training sets in easymode's layout: `x_<flavour>/<id>.mrc`, `y/<id>.mrc` and `metadata.json`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, Shape, Vector, as_shape, format_shape
from tomoloop.io.archives import is_archive, unpacked
from tomoloop.io.arrays import OnDisk, Voxels
from tomoloop.io.atomic import staged
from tomoloop.io.labels import IGNORE, LabelVolume, summarise
from tomoloop.io.models import Scaled
from tomoloop.io.mrc import new_mrc
from tomoloop.io.paths import is_glob, matches
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import read_volume
from tomoloop.settings.types import Feature

MAIN = "main"
METADATA = "metadata.json"
UNNAMED = ""
LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")  # what file managers leave in folders


class Place(BaseModel):
    """Where a box was cut, in (z, y, x) voxels of its tomogram."""

    model_config = ConfigDict(frozen=True)
    source: str
    source_shape: Shape
    start: Shape
    stop: Shape

    @property
    def region(self) -> Region:
        return Region(self.start, self.stop)

    def shared_with(self, other: "Place") -> Region | None:
        if self.source != other.source or self.source_shape != other.source_shape:
            return None
        shared = self.region & other.region
        return shared if shared.size else None


class SetMetadata(Scaled):
    kind: ClassVar[str] = "training set description"
    newest_version = 2
    channels: int | None = Field(default=None, ge=1)
    """If there are several, they follow each other along z, and the format's version is 2."""
    normalization: str | None = None
    validation_flavour: str = MAIN
    features: list[Feature] = Field(default_factory=list)
    boxes: dict[str, Place] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _only_easymode_keys_from_others(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "format_version" in values:
            return values
        shared = ("apix", "apix_z", "normalization", "validation_flavour")
        return {key: values[key] for key in shared if values.get(key)}


@dataclass(frozen=True, eq=False)
class Example:
    """One box. Images are by flavour, the one for validation first; labels are by feature.

    An image of several channels has them along a further, first axis.
    """

    name: str
    images: Mapping[str, Voxels]
    labels: Mapping[str, Voxels]
    place: Place | None = None

    @property
    def key(self) -> Place | str:
        """The same for the same box, whichever set or run it is in."""
        return self.place or self.name

    @property
    def image(self) -> Voxels:
        return next(iter(self.images.values()))

    @property
    def shape(self) -> Shape:
        return as_shape(self.image.shape[-3:])

    @property
    def channels(self) -> int:
        return math.prod(self.image.shape[:-3])


@dataclass(frozen=True)
class TrainingSet:
    path: Path
    metadata: SetMetadata
    examples: list[Example]


def is_training_set(path: Path) -> bool:
    return bool(_subfolders(path, "x_") and _label_folders(path))


def find_sets(items: Sequence[Path]) -> list[Path]:
    """Folders and archives, from those, folders of them and globs."""
    found: list[Path] = []
    for item in items:
        paths = matches(item) if is_glob(item) and not item.exists() else [item]
        if not (sets := [one for path in paths for one in _sets_at(path)]):
            raise TomoloopError(
                f"{item} is not a training set (a folder with x_main/ and y/, a .tar or a .scnt) "
                "or a folder of them. Make one with `tomoloop extract`."
            )
        found += sets
    return list({path.resolve(): path for path in found}.values())


def _sets_at(path: Path) -> list[Path]:
    return [path] if _is_set(path) else sorted(filter(_is_set, path.glob("[!.]*")))


def _is_set(path: Path) -> bool:
    return is_archive(path) or is_training_set(path)


def read_set(path: Path) -> TrainingSet:
    if is_archive(path):
        root = unpacked(path)
        inside = [folder for folder in (root, *_subfolders(root)) if is_training_set(folder)]
        if len(inside) != 1:
            raise TomoloopError(f"{path} holds {len(inside)} training sets. Pack exactly one.")
        return replace(read_set(inside[0]), path=path)
    metadata = SetMetadata.read(path / METADATA) if (path / METADATA).exists() else SetMetadata()
    flavours = {folder.name[2:]: _boxes(folder) for folder in _subfolders(path, "x_")}
    flavours = dict(sorted(flavours.items(), key=lambda f: f[0] != metadata.validation_flavour))
    only = metadata.features[0] if len(metadata.features) == 1 else UNNAMED
    features = {folder.name[2:] or only: _boxes(folder) for folder in _label_folders(path)}
    order = {name: position for position, name in enumerate(metadata.features)}
    features = dict(sorted(features.items(), key=lambda f: order.get(f[0], len(order))))
    validity = _boxes(path / "validity")

    examples = []
    for name in sorted({name for boxes in features.values() for name in boxes}):
        files = {flavour: boxes[name] for flavour, boxes in flavours.items() if name in boxes}
        if not files:
            raise TomoloopError(
                f"{path} has labels for the box {name} but no image. Restore or remove the box."
            )
        shapes = {read_volume(file).shape for file in files.values()}
        if len(shapes) > 1:
            raise TomoloopError(f"The flavours of {name} in {path} differ in size. Extract again.")
        (stacked,), channels = shapes, metadata.channels or 1
        if stacked[0] % channels:
            raise TomoloopError(
                f"{name} in {path} does not hold {channels} channels. Extract again."
            )
        shape = as_shape((stacked[0] // channels, *stacked[1:]))
        whole = (channels, *shape) if channels > 1 else shape
        images = {k: OnDisk(whole, np.float32, partial(_image, f, whole)) for k, f in files.items()}
        labels = {
            feature: OnDisk(
                shape, np.uint8, partial(_labels, boxes[name], validity.get(name), shape)
            )
            for feature, boxes in features.items()
            if name in boxes
        }
        examples.append(Example(name, images, labels, metadata.boxes.get(name)))
    if not examples:
        raise TomoloopError(f"{path} holds no boxes. Extract it again.")
    if metadata.apix is None:
        in_header = read_volume(next(iter(files.values()))).voxel_size
        metadata = metadata.model_copy(update=Scaled.keys_for(in_header))
    return TrainingSet(path, metadata, examples)


def check_output(path: Path, overwrite: bool) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    ours = {*_subfolders(path, "x_"), *_label_folders(path), path / "validity"}
    contents = (file for file in path.rglob("*") if file.name not in LITTER)
    if not is_training_set(path) or not all(
        file in ours or file == path / METADATA or (file.parent in ours and file.suffix == ".mrc")
        for file in contents
    ):
        raise TomoloopError(f"{path} holds more than a training set. Choose another --output.")
    if not overwrite:
        raise TomoloopError(f"{path} already exists. Choose another --output, or --overwrite it.")


@contextmanager
def new_set(
    path: Path, features: Sequence[str], voxel_size: Vector | None
) -> Iterator[Callable[[Example], None]]:
    """Gives a function that adds a normalised box. The set appears only once it is whole."""
    metadata = SetMetadata(
        format_version=1,
        normalization="global_mad",
        features=list(features),
        **Scaled.keys_for(voxel_size),
    )
    first: Example | None = None
    with staged(path) as folder:

        def write(subfolder: str, name: str, values: Voxels, dtype: DTypeLike) -> None:
            (folder / subfolder).mkdir(parents=True, exist_ok=True)
            file = folder / subfolder / f"{name}.mrc"
            with new_mrc(file, Volume(values, voxel_size), dtype) as out:
                out[:] = values[...]

        def add(example: Example) -> None:
            nonlocal first
            first = first or example
            require_same_channels([first, example])
            for flavour, image in example.images.items():
                stacked = image[...].reshape(-1, *example.shape[1:])
                write(f"x_{flavour}", example.name, stacked, np.float32)
            if example.channels > 1:
                metadata.format_version, metadata.channels = 2, example.channels
            for feature, labels in example.labels.items():
                write("y" if len(features) == 1 else f"y_{feature}", example.name, labels, np.int8)
            if example.place:
                metadata.boxes[example.name] = example.place

        yield add
        metadata.write(folder / METADATA)


def require_same_channels(examples: Sequence[Example]) -> None:
    for example in examples:
        for flavour, image in example.images.items():
            if (count := math.prod(image.shape[:-3])) != examples[0].channels:
                raise TomoloopError(
                    f"{example.name} ({flavour}) has {count} channels, and {examples[0].name} has "
                    f"{examples[0].channels}. Use only grey images, or only ones with the same "
                    "channels."
                )


def _subfolders(path: Path, prefix: str = "") -> list[Path]:
    return sorted(folder for folder in path.glob(f"{prefix or '[!.]'}*") if folder.is_dir())


def _label_folders(path: Path) -> list[Path]:
    return [f for f in _subfolders(path, "y") if f.name == "y" or f.name.startswith("y_")]


def _boxes(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in folder.glob("[!.]*") if file.suffix.lower() == ".mrc"}


def _image(file: Path, shape: tuple[int, ...]) -> Voxels:
    data = read_volume(file).data
    return data if data.shape == shape else data[...].reshape(shape)


def _labels(file: Path, validity: Path | None, shape: Shape) -> NDArray[np.uint8]:
    stored = LabelVolume.read(file)
    if not set(stored.values) <= {0, 1, 2}:
        raise TomoloopError(
            f"{file} holds the values {summarise(stored.values)}. A training set's labels must be "
            "0 (background), 1 (feature) or 2 (ignore)."
        )
    labels = _fit(stored.volume, shape, IGNORE).astype(np.uint8)
    if validity:
        labels[_fit(LabelVolume.read(validity).volume, shape, 1) == 0] = IGNORE
    return labels


def _fit(volume: Volume, shape: Shape, fill: int) -> NDArray[Any]:
    """A single slice stands for the middle one of its box."""
    if volume.shape not in (shape, (1, *shape[1:])):
        raise TomoloopError(
            f"{volume} is {format_shape(volume.shape)} but its image is {format_shape(shape)}. "
            "Extract the set again."
        )
    first = shape[0] // 2 if volume.shape != shape else 0
    return Region.of(volume.shape, (first, 0, 0)).pad(volume.data[...], Region.of(shape), fill)
