"""Scoring predicted nuclei."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress
from tomoloop.io.documents import write_table
from tomoloop.io.pictures import classes_in, find_masks, find_pictures, read_nuclei
from tomoloop.ops.instances import Matches, compare
from tomoloop.settings.images import NucleiEvaluateSettings

ENDING = "__instances.tif"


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
    files = [Path(str(f)) for f in find_pictures(settings.prediction) if str(f).endswith(ENDING)]
    if not (files and settings.instances):
        raise TomoloopError(
            f"Give --prediction with files named <image>{ENDING}, and the true --instances."
        )
    stems = [file.with_name(file.name.removesuffix(ENDING)) for file in files]
    images = [stem.with_name(f"{stem.name}.image") for stem in stems]
    numbered = find_masks(images, settings.instances, "instance mask")
    typed: Any = (
        find_masks(images, settings.types, "type mask") if settings.types else [None] * len(files)
    )
    totals: dict[int, Matches] = defaultdict(Matches)
    names: dict[int, str] = {}
    for number, (file, stem, instances, types) in enumerate(
        zip(files, stems, numbered, typed, strict=True)
    ):
        yield Progress("Scoring", number / len(files))
        own_types = stem.with_name(f"{stem.name}__types.tif")
        found, found_types = read_nuclei(file, own_types if own_types.exists() else None, ())
        names |= dict(enumerate(classes_in(own_types), 1)) if own_types.exists() else {}
        true, true_types = read_nuclei(instances, types, found.shape)
        for kind, matches in compare(true, found, true_types, found_types).items():
            totals[kind] += matches
    overall = totals.pop(0)
    scores = NucleiScores(overall, {names.get(k, f"type_{k}"): totals[k] for k in sorted(totals)})
    if settings.output:
        write_table(settings.output / "evaluation.csv", scores.rows())
    return scores
