"""A project's annotations as training examples. The viewer and `extract --project` share this."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tomoloop.events import Job, Notice, Progress
from tomoloop.geometry import Region, Shape, Vector, as_shape
from tomoloop.io.arrays import Voxels
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.project.folder import Project
from tomoloop.io.project.paint import Paint
from tomoloop.io.project.supervision import supervision
from tomoloop.io.training_sets import MAIN, Example
from tomoloop.settings import ExtractSettings
from tomoloop.tasks.flavours import matched
from tomoloop.tasks.segment import boxes
from tomoloop.tasks.segment.examples import in_memory
from tomoloop.tasks.tomogram import Tomogram, common_voxel_size

SMALLEST_WINDOW = (48, 96, 96)
THIN_WINDOW = (32, 160, 160)
LARGEST_BOX = 192  # A box with a longer edge is cut into several.
MARGIN = (8, 16, 16)
MAX_BOXES = ExtractSettings.model_fields["max_boxes"].default


def annotated(project: Project) -> list[TomogramEntry]:
    return [e for e in project.document.tomograms if e.boxes or project.paint(e).is_painted]


def annotated_voxel_size(
    project: Project, apix: float | None = None, apix_z: float | None = None
) -> Vector | None:
    return common_voxel_size((entry.voxel_size for entry in annotated(project)), apix, apix_z)


class Annotations:
    """Cuts a window around each box and around paint outside them, and keeps what is unchanged."""

    def __init__(
        self,
        project: Project,
        features: Sequence[str],
        voxel_size: Vector | None,
        also: Sequence[Example] = (),
    ) -> None:
        self.project, self.features, self.voxel_size = project, features, voxel_size
        self._also = list(also)
        self._tomograms: dict[str, dict[str, Tomogram]] = {}
        self._examples: dict[object, Example | None] = {}
        self._unsaid: list[Notice] = []
        self._covers: dict[object, list[Region]] = {}

    def flavours(self, entry: TomogramEntry) -> dict[str, Tomogram]:
        key = _source_key(entry)
        if key not in self._tomograms:
            volumes = {name: self.project.volume(entry, name) for name in (MAIN, *entry.flavours)}
            flavours = {
                name: Tomogram(volume, entry.corrections).at(self.voxel_size)
                for name, volume in volumes.items()
            }
            self._tomograms[key], notices = matched(flavours)
            self._unsaid += notices
        return self._tomograms[key]

    def examples(self) -> Job[list[Example]]:
        document, entries = self.project.document, annotated(self.project)
        features = [feature for feature in document.features if feature.name in self.features]
        examples: dict[object, Example | None] = {}
        for number, entry in enumerate(entries):
            flavours, paint = self.flavours(entry), self.project.paint(entry)
            while self._unsaid:
                yield self._unsaid.pop(0)
            masks = {feature.name: supervision(paint, entry.boxes, feature) for feature in features}
            windows = yield from self._windows(entry, flavours[MAIN], paint, masks)
            for index, window in enumerate(windows):
                native = flavours[MAIN].to_native(window.grown(2))
                touching = tuple(box for box in entry.boxes if (box.region & native).size)
                key = _source_key(entry), window, paint.version(native), touching, tuple(masks)
                if key not in self._examples:
                    name = "{}_z{}_y{}_x{}_{}".format(entry.name, *window.start, window.size)
                    example = in_memory(boxes.cut(name, flavours, masks, window))
                    supervised = boxes.is_supervised(example.labels.values())
                    self._examples[key] = example if supervised else None
                    yield Progress("Cutting boxes", (number + index / len(windows)) / len(entries))
                examples[key] = self._examples[key]
        self._examples = examples
        return self._also + [example for example in examples.values() if example]

    def _windows(
        self, entry: TomogramEntry, tomogram: Tomogram, paint: Paint, masks: Mapping[str, Voxels]
    ) -> Job[list[Region]]:
        shape = tomogram.shape
        smallest = THIN_WINDOW if shape[0] < THIN_WINDOW[0] else SMALLEST_WINDOW
        windows = []
        for box in entry.boxes:
            region = tomogram.from_native(box.region)
            if max(region.shape) <= LARGEST_BOX:
                windows.append(_window(region.grown(MARGIN), smallest, shape))
                continue
            key = _source_key(entry), box
            if key not in self._covers:
                size = boxes.covering_size([region.shape])
                parts = yield from boxes.cover_supervised(tomogram, masks, region, size, MAX_BOXES)
                self._covers[key] = [_window(part, smallest, shape) for part in parts]
            windows += self._covers[key]
        for cell in _loose_cells(entry, tomogram, paint, smallest):
            windows.append(_window(cell, smallest, shape))
        return list(dict.fromkeys(windows))


def _loose_cells(
    entry: TomogramEntry, tomogram: Tomogram, paint: Paint, window: Shape
) -> Iterator[Region]:
    """Where there is paint that no box holds. The grid is fixed, so they stay put as it grows."""
    cell = as_shape(np.subtract(window, np.multiply(MARGIN, 2)))
    zoom = np.divide(tomogram.shape, tomogram.native_shape)
    covered = [box.region for box in entry.boxes]
    for block in paint.blocks():
        if any(block & region == block for region in covered):
            continue
        loose = paint.read(block) > 0
        for region in covered:
            if (region & block).size:
                loose[(region & block).within(block).index] = False
        points = np.stack(np.unravel_index(np.flatnonzero(loose), loose.shape), axis=1)
        cells = ((points + block.start + 0.5) * zoom // cell).astype(int)
        # Neighbouring voxels mostly share a cell, and dropping repeats spares a long sort.
        for index in np.unique(cells[np.diff(cells, axis=0, prepend=-1).any(axis=1)], axis=0):
            yield Region.of(cell, index * cell)


def _window(region: Region, smallest: Shape, shape: Shape) -> Region:
    """The region with enough context to train on, moved or cut to lie inside the volume."""
    size = np.minimum(np.maximum(region.shape, smallest), shape)
    start = (np.add(region.start, region.stop) - size) // 2
    return Region.of(as_shape(size), start).moved_into(shape)


def _source_key(entry: TomogramEntry) -> str:
    return entry.model_dump_json(exclude={"boxes", "references"})
