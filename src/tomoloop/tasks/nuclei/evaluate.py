"""Scoring predicted nuclei."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice, Progress
from tomoloop.io.documents import write_table
from tomoloop.io.pictures import MASK_SUFFIXES, classes_in, find_pictures, read_nuclei
from tomoloop.ops.instances import Matches, compare
from tomoloop.settings.images import NucleiEvaluateSettings
from tomoloop.tasks.nuclei.files import INSTANCES, TYPES, pair_masks


@dataclass(frozen=True)
class NucleiScores:
    """Pooled over the images. A type that neither side has is not among `by_type`."""

    overall: Matches
    by_type: dict[str, Matches]

    def rows(self) -> list[dict[str, object]]:
        return [
            {
                "type": name,
                "pq": one.panoptic_quality,
                "ap_50": one.average_precision(0.5),
                "ap_50_95": one.average_precision(),
                "true": one.true,
                "found": one.found,
                "matched": len(one.ious),
            }
            for name, one in (("all nuclei", self.overall), *self.by_type.items())
        ]


def evaluate(settings: NucleiEvaluateSettings) -> Job[NucleiScores]:
    given = map(str, find_pictures(settings.prediction))
    files = [Path(file) for file in given if file.endswith(INSTANCES)]
    if not (files and settings.instances):
        raise TomoloopError(
            f"Give --prediction with files named <image>{INSTANCES}, and the true --instances."
        )
    stems = [file.with_name(file.name.removesuffix(INSTANCES)) for file in files]
    images = [stem.with_name(f"{stem.name}.image") for stem in stems]
    masks = yield from pair_masks(images, settings, files[0])
    if spare := len(find_pictures(settings.instances, MASK_SUFFIXES)) - len(files):
        yield Notice(f"Images scored: {len(files)}. Masks without a prediction: {spare}.", True)
    overall, by_type, comparable = Matches(), defaultdict[str, Matches](Matches), True
    for number, (file, stem) in enumerate(zip(files, stems, strict=True)):
        yield Progress("Scoring", number / len(files))
        own = stem.with_name(f"{stem.name}{TYPES}")
        found, found_types = read_nuclei(file, own if own.exists() else None, ())
        true, true_types = read_nuclei(*masks[number], found.shape)
        names: list[str] = []
        if true_types is not None and found_types is not None:
            highest = int(max(found_types.max(), true_types.max()))
            names = classes_in(own) or settings.type_names(highest)
            true_names = settings.type_names(int(true_types.max()), names)
            comparable &= set(true_names) <= set(names)
            values = [names.index(name) + 1 if name in names else 0 for name in true_names]
            true_types = np.array([0, *values])[true_types]
        matches = compare(true, found, true_types, found_types)
        overall += matches.pop(0)
        for kind, one in matches.items():
            by_type[names[kind - 1]] += one
    if not comparable:
        yield Notice(
            "Types are not scored, since the masks have some that the model lacks. Give each "
            "value one of the model's names, with --classes.",
            warning=True,
        )
    scores = NucleiScores(overall, dict(sorted(by_type.items())) if comparable else {})
    if settings.output:
        write_table(settings.output / "evaluation.csv", scores.rows())
    return scores
