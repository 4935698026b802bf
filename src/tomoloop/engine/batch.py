"""Working through many files, where one bad file must not stop the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tomoloop.errors import USER_ERRORS, TomoloopError
from tomoloop.events import Failed, Job, Written
from tomoloop.io.volumes import Source, name_of


@dataclass(frozen=True)
class BatchResult:
    written: list[Written]
    failed: list[Failed]

    @property
    def paths(self) -> list[Path]:
        return [path for result in self.written for path in result.paths]


def for_each(sources: Sequence[Source], work: Callable[[Source], Job[Written]]) -> Job[BatchResult]:
    result = BatchResult([], [])
    for source in sources:
        try:
            result.written.append((yield from work(source)))
        except USER_ERRORS as error:
            result.failed.append(Failed(name_of(source), str(error)))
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
