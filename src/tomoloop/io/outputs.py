"""Whether an output may be written: over an input, over an old result, or beside another job."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from tomoloop.errors import TomoloopError
from tomoloop.io.atomic import writing_to
from tomoloop.io.mrc import STAMP_PREFIX
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, read_volume

# Jobs that were submitted together start at any time, but share this moment.
SUBMITTED_VARIABLE = "TOMOLOOP_SUBMITTED"


def stamp_of(path: Path) -> str | None:
    """Empty for a result of ours that has been damaged, and None for somebody else's file."""
    with suppress(TomoloopError):
        return read_volume(path).stamp
    with path.open("rb") as file:
        return "" if STAMP_PREFIX.encode() in file.read(1024) else None


def last_change(path: Path | None) -> float:
    """An array may have changed at any time, and a Zarr folder in any of its chunks."""
    return max(file.stat().st_mtime for file in (path, *path.rglob("*"))) if path else time.time()


@dataclass(frozen=True)
class Existing:
    """What to do about results that are there already. A stamp says how one was made."""

    replace_others: bool
    redo_before: float = 0
    """A result with the right stamp is made again if it is older than this."""

    @classmethod
    def given(cls, overwrite: bool) -> "Existing":
        """Overwriting spares what a fellow job has written in the meantime."""
        return cls(overwrite, overwrite * float(os.environ.get(SUBMITTED_VARIABLE, time.time())))

    def of(self, *inputs: Volume) -> "Existing":
        """A stamp only samples its input, so a result must also be younger than that."""
        changes = (last_change(volume.path) for volume in inputs)
        return replace(self, redo_before=max(self.redo_before, *changes))

    def is_due(
        self,
        path: Path,
        stamp: str | None,
        stamp_in: Callable[[Path], str | None] = stamp_of,
    ) -> bool:
        if not path.exists() or (found := stamp_in(path)) == "":
            return True
        if found != stamp and not self.replace_others:
            raise TomoloopError(
                f"{path} already exists, but is not from this input, model and settings. "
                "Replace it with --overwrite, or choose another --output."
            )
        return found != stamp or path.stat().st_mtime < self.redo_before


REPLACE_OUTDATED = Existing(replace_others=True)


def refuse_existing(outputs: Iterable[Path], cure: str = "Choose another folder.") -> None:
    for output in outputs:
        if output.exists():
            raise TomoloopError(f"{output} already exists. {cure}")


def require_room_for(output: Path, overwrite: bool) -> None:
    if output.is_dir():
        raise TomoloopError(f"{output} is a folder. Give --output the name of a file.")
    if not overwrite:
        refuse_existing([output], "Replace it with --overwrite, or choose another --output.")


def protect_inputs(sources: Sequence[Source], outputs: Sequence[Path]) -> None:
    files = (source if isinstance(source, Path) else source.path for source in sources)
    inputs = {file.resolve() for file in files if file}
    for output in outputs:
        if output.resolve() in inputs:
            raise TomoloopError(
                f"{output} is both an input and an output. Leave it out of --data, "
                "or choose another --output."
            )


@contextmanager
def claim(folder: Path, name: str) -> Iterator[bool]:
    """Whether no other process has `name`. The system frees a claim if its holder is killed."""
    file = folder / f".{name}.claim"
    try:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(file, thread_local=False).acquire(timeout=0)
    except Timeout:
        lock = None
    if lock is None:
        yield False
        return
    with lock:
        try:
            yield True
        finally:
            with suppress(OSError):  # Windows cannot remove an open file.
                file.unlink()
