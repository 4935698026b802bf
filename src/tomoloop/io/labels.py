"""From label volumes, in whatever values they were saved, to background, feature and ignore."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.io.arrays import Converted, Voxels
from tomoloop.io.pairing import pair, words
from tomoloop.io.volume import Volume, require_same_shape
from tomoloop.io.volumes import Source, name_of, open_source
from tomoloop.settings import LabelSettings

BACKGROUND, FEATURE, IGNORE = 0, 1, 2


@dataclass(frozen=True)
class LabelVolume:
    volume: Volume
    values: list[int]

    @classmethod
    def read(cls, source: Source, like: Volume | None = None) -> "LabelVolume":
        """Read labels, which must have the shape of the volume `like`."""
        volume = open_source(source)
        if volume.channels and not volume.indexed:
            raise TomoloopError(
                f"{volume} is in colour. Save labels as grey values, or with a palette."
            )
        if like:
            require_same_shape(volume, like)
        values = label_values(volume)
        stored = volume.data
        # Programs disagree about signed bytes, and turn a mask's 0 into -128 or 128.
        if stored.dtype.itemsize == 1 and abs(zero := values[0]) == 128:
            shifted = Converted(stored, np.int16, lambda stored: stored.astype(np.int16) - zero)
            return cls(replace(volume, data=shifted), [value - zero for value in values])
        return cls(volume, values)

    def mask(self, feature: str, settings: LabelSettings) -> Converted:
        """BACKGROUND, FEATURE or IGNORE for each voxel."""
        return mask_of(self.volume.data, self.values_of(feature, settings), settings.ignore_label)

    def values_of(self, feature: str, settings: LabelSettings) -> list[int]:
        if settings.classes:
            return [value for value in self.values if settings.classes.get(value) == feature]
        wanted = [value for value in self.values if value not in (0, settings.ignore_label)]
        if len(wanted) > 1:
            raise TomoloopError(
                f"{self.volume} holds the values {summarise(self.values)}, so it is unclear which "
                f"are {feature}. Name them with --classes (such as {wanted[0]}={feature} or "
                f"{wanted[0]}-{wanted[-1]}={feature}), or set one aside with --ignore-label."
            )
        return wanted


def mask_of(data: Voxels, wanted: Sequence[int], ignore_label: int | None) -> Converted:
    def convert(values: NDArray[Any]) -> NDArray[np.uint8]:
        mask = np.isin(values, wanted, kind="sort").astype(np.uint8)
        return mask if ignore_label is None else np.where(values == ignore_label, IGNORE, mask)

    return Converted(data, np.uint8, convert)


def label_values(volume: Volume) -> list[int]:
    found: set[int] = set()
    for slab in Region.of(volume.shape).slabs():
        flat = np.asarray(volume.data[slab.index]).ravel()
        # Labels come in long runs, and sorting only their first voxels is far quicker.
        values = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[:1])).astype(float)
        if not (np.isfinite(values) & (values == values.round())).all():
            raise TomoloopError(
                f"{volume} holds values that are not whole numbers ({summarise(values.tolist())}). "
                "If it holds probabilities, threshold it first; if it is a tomogram, "
                "it does not belong after --labels."
            )
        found.update(map(int, values))
    return sorted(found)


def summarise(values: Sequence[float]) -> str:
    texts = [f"{value:g}" for value in values]
    return ", ".join(texts if len(texts) <= 8 else [*texts[:6], "...", texts[-1]])


def files_of_feature(files: Sequence[Source], feature: str, others: Sequence[str]) -> list[Source]:
    """The masks that are named for `feature`, rather than for a longer one of the `others`."""

    def named_for(source: Source, name: str) -> bool:
        plural = re.escape(" ".join(words(name))) + "(s|es)?"
        return bool(re.search(rf"\b{plural}\b", " ".join(words(name_of(source)))))

    longer = [other for other in others if len(other) > len(feature) and feature in other]
    return [
        file
        for file in files
        if named_for(file, feature) and not any(named_for(file, other) for other in longer)
    ]


def pair_labels(
    sources: Sequence[Source],
    files: Sequence[Source],
    feature: str,
    features: Sequence[str],
    settings: LabelSettings,
) -> list[Source]:
    """For each source, the file that holds its labels for `feature`, which is one of `features`."""
    chosen = len(files) == 1
    if settings.classes:
        return pair(sources, files, "labels", chosen)
    named = files_of_feature(files, feature, features)
    if not named and len(settings.features or features) == 1:
        # Any mask will do, unless its name says that it shows something else.
        taken = [file for other in features for file in files_of_feature(files, other, features)]
        named = [file for file in files if file not in taken]
    if not named:
        raise TomoloopError(
            f"No label file has {feature} in its name ({', '.join(map(str, files[:8]))}). "
            "Name each mask for its feature or, if one file holds several, use --classes."
        )
    return pair(sources, named, f"{feature} labels", chosen)
