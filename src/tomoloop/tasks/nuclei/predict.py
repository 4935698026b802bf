"""Images to instances and types of nuclei."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomoloop.engine.batch import BatchResult, for_each
from tomoloop.engine.devices import choose_device
from tomoloop.events import Job, Written
from tomoloop.geometry import Region
from tomoloop.io.documents import write_table
from tomoloop.io.outputs import Existing, protect_inputs, require_room_for
from tomoloop.io.pictures import find_pictures, read_picture, stamp_in, write_mask
from tomoloop.io.segmentations import stamp
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, name_of, require_distinct_names
from tomoloop.ops import flows, instances
from tomoloop.ops.orient import Orientation
from tomoloop.settings import ReadSettings
from tomoloop.settings.images import NucleiPredictSettings
from tomoloop.tasks.model import Model
from tomoloop.tasks.nuclei.files import result_paths
from tomoloop.tasks.nuclei.task import FLOW_SCALE
from tomoloop.tasks.tomogram import Tomogram

COLUMNS = ("nucleus", "type", "y", "x", "area")


@dataclass(frozen=True)
class Nuclei:
    instances: NDArray[np.int32]
    types: NDArray[np.uint8]
    """For each pixel, the type of its nucleus, which counts `classes` from 1."""
    classes: list[str]

    def rows(self) -> list[dict[str, object]]:
        areas, centroids = instances.measure(self.instances)
        kinds = instances.majority(self.instances, self.types)[1:]
        return [
            dict(zip(COLUMNS, (number, self.classes[kind - 1], *centroid, area), strict=True))
            for number, (kind, centroid, area) in enumerate(
                zip(kinds, centroids.round(1).tolist(), areas.tolist(), strict=True), 1
            )
        ]


class Finder:
    def __init__(self, model: Model, settings: NucleiPredictSettings) -> None:
        tile = (1, settings.tile, settings.tile) if settings.tile else None
        predictor = model.predictor(choose_device(settings.gpu), settings.tta, tile)
        self.model, self.predictor = model, replace(predictor, finish=_finish)
        self.min_area = settings.min_area or model.card.min_area or 1

    def find(self, picture: Volume) -> Job[Nuclei]:
        """Flows are followed only once the tiles are joined, so no border cuts a nucleus."""
        vectors = torch.empty(*picture.shape, 2, dtype=torch.half).movedim(-1, 0)
        types = torch.empty(picture.shape, dtype=torch.uint8)

        def store(region: Region, values: Tensor) -> None:
            vectors[region.index] = values[:2].cpu()
            types[region.index] = ((values[3:].max(0).indices + 1) * (values[2] > 0.5)).cpu()

        image = self.model.view(Tomogram(picture, ReadSettings()))
        yield from (notice for notice in image.notices() if notice.warning)
        yield from self.predictor.run(image, store, picture.name)
        (numbers,) = flows.follow(vectors.transpose(0, 1), types > 0, self.min_area)
        kinds = instances.majority(numbers, types[0].numpy()).astype(np.uint8)
        return Nuclei(numbers, kinds[numbers], self.model.card.features)


def _finish(output: Tensor, orientation: Orientation) -> Tensor:
    vectors = flows.turned_back(output[:, :2] / FLOW_SCALE, orientation)
    return torch.cat([vectors, output[:, 2:3].sigmoid(), output[:, 3:]], dim=1)


def predict(settings: NucleiPredictSettings) -> Job[BatchResult]:
    sources = find_pictures(settings.data)
    outputs = {
        path for source in sources for path in result_paths(settings.output, name_of(source))
    }
    sources = [source for source in sources if source not in outputs]
    require_distinct_names(sources)
    protect_inputs(sources, list(outputs))
    finder = Finder((yield from Model.load(settings.model, "nuclei")), settings)
    digest, existing = finder.model.digest(), Existing.given(settings.overwrite)

    def work(source: Source) -> Job[Written]:
        numbered, typed, table = paths = result_paths(settings.output, name_of(source))
        picture = read_picture(source)
        made = stamp(digest, (picture.fingerprint(), settings.tta, finder.min_area))
        own = existing.of(picture)
        # The table holds no stamp. It is written last, so it goes with the masks beside it.
        due = [own.is_due(mask, made, stamp_in) for mask in (numbered, typed)]
        if not (any(due) or own.is_due(table, made, lambda _: made)):
            return Written(picture.name, paths, skipped=True)
        if not numbered.exists():
            require_room_for(table, settings.overwrite)
        found = yield from finder.find(picture)
        table.unlink(missing_ok=True)
        write_mask(numbered, found.instances, stamp=made)
        write_mask(typed, found.types, found.classes, made)
        write_table(table, found.rows(), COLUMNS)
        return Written(name_of(source), paths)

    return (yield from for_each(sources, name_of, work, settings.output))
