"""What a project's paint and boxes say about each voxel."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tomoloop.geometry import Region, as_shape
from tomoloop.io.arrays import Computed
from tomoloop.io.labels import BACKGROUND, FEATURE, IGNORE
from tomoloop.io.project.document import PAINTED_IGNORE, UNPAINTED, Box, FeatureEntry
from tomoloop.io.project.paint import Paint


def supervision(paint: Paint, boxes: Sequence[Box], feature: FeatureEntry) -> Computed:
    """A voxel is supervised if it is painted, or if a box for the feature vouches for it."""
    vouching = [box.region for box in boxes if feature.name in box.features]
    meaning = np.full(256, BACKGROUND, np.uint8)
    meaning[[UNPAINTED, PAINTED_IGNORE, feature.value]] = IGNORE, IGNORE, FEATURE

    def read(region: Region) -> NDArray[np.uint8]:
        painted = paint.read(region)
        labels = meaning[painted]
        for part in (box & region for box in vouching):
            if part.size:
                index = part.within(region).index
                labels[index][painted[index] == UNPAINTED] = BACKGROUND
        return labels

    return Computed(as_shape(paint.shape), np.uint8, read)
