"""Working through many files, where one bad file must not stop the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from tomoloop.errors import USER_ERRORS, TomoloopError
from tomoloop.events import Failed, Job, Written
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, read_volume

Item = TypeVar("Item")
# Which of the results that already exist may be replaced.
Replace = Literal["none", "outdated", "all"]


@dataclass(frozen=True)
class BatchResult:
    written: list[Written]
    failed: list[Failed]

    @property
    def paths(self) -> list[Path]:
        return [path for result in self.written for path in result.paths]


def for_each(
    items: Sequence[Item], name_of: Callable[[Item], str], work: Callable[[Item], Job[Written]]
) -> Job[BatchResult]:
    result = BatchResult([], [])
    for item in items:
        try:
            result.written.append((yield from work(item)))
        except USER_ERRORS as error:
            result.failed.append(Failed(name_of(item), str(error)))
            yield result.failed[-1]
        else:
            yield result.written[-1]
    return result


def protect_inputs(sources: Sequence[Source], outputs: Sequence[Path]) -> None:
    files = (source if isinstance(source, Path) else source.path for source in sources)
    inputs = {file.resolve() for file in files if file}
    for output in outputs:
        if output.resolve() in inputs:
            raise TomoloopError(
                f"{output} is both an input and an output. Leave it out of --data, "
                "or choose another --output."
            )


def is_due(path: Path, like: Volume, existing: Replace) -> bool:
    if existing == "all" or not path.exists():
        return True
    try:
        found = read_volume(path).stamp
    except TomoloopError:
        return True  # It is unreadable, so replacing it loses nothing.
    if found != like.stamp and existing == "none":
        raise TomoloopError(
            f"{path} exists, but is not from this model, tomogram and settings. "
            "Replace it with --overwrite, or choose another --output."
        )
    return found != like.stamp


def refuse_existing(outputs: Sequence[Path], overwrite: bool) -> None:
    for output in outputs:
        if output.exists() and not overwrite:
            raise TomoloopError(
                f"{output} already exists. Replace it with --overwrite, or choose another --output."
            )
