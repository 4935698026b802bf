"""What `--normalization` means for the boxes of a set, and for the model that trains on them."""

from collections.abc import Set

from tomoloop.events import Job, Notice
from tomoloop.io.training_sets import TrainingSet
from tomoloop.settings import TrainSettings

USUAL = "global_mad"  # `extract` and a project's annotations are normalised this way


def by_box(settings: TrainSettings, of: TrainingSet) -> Job[bool]:
    """Whether each of a set's boxes must be normalised by itself."""
    if settings.normalization != "auto":
        return settings.normalization == "local"
    if (of.metadata.normalization or "").startswith("global"):
        return False
    yield Notice(f"{of.path} is not marked as normalised by tomogram, so each box is by itself.")
    return True


def for_card(settings: TrainSettings, marked: Set[str | None], easymodes: bool) -> str:
    """How the model normalises in prediction. `marked` is what the sets' metadata say."""
    if settings.normalization != "auto":
        return "local" if settings.normalization == "local" else USUAL
    if marked == {"global_std"}:
        return "global_std"
    # Our own networks never hold a statistic of the tile unless they are told to.
    return "local" if marked == {"local"} and easymodes else USUAL
