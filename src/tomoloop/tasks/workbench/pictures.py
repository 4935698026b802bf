"""Patches as pictures: one slice of the image, of its target and of the prediction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from tomoloop.io.labels import FEATURE, IGNORE
from tomoloop.io.project.edits import COLOURS

MOST_IN_COLLAGE = 24

Picture = NDArray[np.uint8]
Layers = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Patch:
    """Targets and predictions are (z, y, x) by name: labels as bytes, or else intensities."""

    source: str
    image: NDArray[np.float32]
    """(channels, z, y, x)"""
    target: Layers
    prediction: Layers = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, NDArray[np.uint8]]:
        return {name: one for name, one in self.target.items() if one.dtype == np.uint8}

    @property
    def foreground(self) -> float | None:
        """The share of the supervised voxels that any feature covers."""
        if not (labels := list(self.labels.values())):
            return None
        supervised = np.not_equal(labels, IGNORE).any(0).sum()
        return float(np.equal(labels, FEATURE).any(0).sum() / max(1, supervised))

    def panels(self) -> list[Picture]:
        """Of the slice that has the most to show."""
        depth = self.image.shape[1]
        interest = -1e-3 * np.abs(np.arange(depth) - depth // 2)
        for labels in self.labels.values():
            interest += (labels == FEATURE).sum((1, 2)) + 0.01 * (labels != IGNORE).sum((1, 2))
        z = int(interest.argmax())
        image = _shaded(self.image[:, z])
        others = (_over(image, layers, z) for layers in (self.target, self.prediction) if layers)
        return [panel.astype(np.uint8) for panel in (image, *others)]


def _shaded(channels: NDArray[Any]) -> NDArray[np.floating]:
    shown = channels if len(channels) == 3 else channels.mean(0, keepdims=True).repeat(3, 0)
    low, high = np.percentile(shown, (0.5, 99.5))
    return np.moveaxis(np.clip((shown - low) / ((high - low) or 1), 0, 1) * 255, 0, -1)


def _over(image: NDArray[np.floating], layers: Layers, z: int) -> NDArray[np.floating]:
    planes = np.stack([layer[z] for layer in layers.values()])
    if planes.dtype != np.uint8:
        return _shaded(planes)
    result = image * np.where((planes == IGNORE).all(0), 0.35, 1)[..., None]
    for plane, name in zip(planes, cycle(COLOURS)):
        colour = np.array(ImageColor.getrgb(name))
        result[plane == FEATURE] = 0.3 * result[plane == FEATURE] + 0.7 * colour
    return result


def collage(patches: Sequence[Patch]) -> bytes:
    """A PNG of each patch beside its target, with its source and its share of foreground."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    shown = patches[:MOST_IN_COLLAGE]
    columns = min(4, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure((2.6 * columns, 1.7 * rows + 0.4), layout="constrained")
    for number, patch in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, number)
        gap = ((0, 0), (1, 1), (0, 0))
        axes.imshow(np.hstack([np.pad(one, gap, constant_values=255) for one in patch.panels()]))
        share = "" if patch.foreground is None else f"\n{patch.foreground:.1%} foreground"
        axes.set_title(patch.source[-36:] + share, fontsize=8, parse_math=False)
        axes.set_axis_off()
    if names := [" " + name.replace("$", r"\$") for name in shown[0].labels]:
        keys = [Rectangle((0, 0), 1, 1, color=one) for one in islice(cycle(COLOURS), len(names))]
        figure.legend(keys, names, loc="outside lower center", ncols=6, fontsize=8, frameon=False)
    file = BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
