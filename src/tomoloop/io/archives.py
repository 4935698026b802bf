"""Training sets in `.tar` and `.scnt` archives."""

import tarfile
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath

from tomoloop.errors import TomoloopError
from tomoloop.io.guards import (
    MAX_ON_DISK,
    leaves_its_folder,
    reading,
    require_at_most,
    require_room,
)

SUFFIXES = (".tar", ".scnt")
MAX_MEMBERS = 500_000
MAX_EXTENSION = 2**24


class _Member(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It reads long names and other extensions whole."""
        if not self.isfile() and self.size > MAX_EXTENSION:
            raise ValueError(f"a header is over the limit of {MAX_EXTENSION} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def unpacked(archive: Path) -> Path:
    """A temporary folder with the archive's boxes. It lasts as long as the process."""
    return Path(_unpack(archive, archive.stat().st_mtime_ns, Path.cwd()).name) / archive.stem


@cache
def _unpack(archive: Path, *version: object) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="tomoloop-", ignore_cleanup_errors=True)
    try:
        with reading(archive, "a whole tar archive"), tarfile.open(archive, tarinfo=_Member) as tar:
            members = list(_wanted(tar, archive))
            require_room(archive, sum(member.size for member in members))
            tar.extractall(Path(folder.name) / archive.stem, members, filter="data")
    except BaseException:
        folder.cleanup()
        raise
    return folder


def _wanted(tar: tarfile.TarFile, archive: Path) -> Iterator[tarfile.TarInfo]:
    """Each member is judged by its header, since reaching the next may mean unpacking it."""
    size = 0
    for count, member in enumerate(tar, 1):
        size += member.size
        require_at_most(archive, "its files", size, MAX_ON_DISK)
        if count > MAX_MEMBERS:
            raise TomoloopError(
                f"{archive} holds more files than the limit of {MAX_MEMBERS}. Unpack it yourself."
            )
        if _is_wanted(member, archive):
            yield member


def _is_wanted(member: tarfile.TarInfo, archive: Path) -> bool:
    if leaves_its_folder(member.name) or not (member.isfile() or member.isdir()):
        raise TomoloopError(
            f"{archive} holds {member.name}, which is a link or lies outside the archive. "
            "Pack the set again, from inside its folder."
        )
    return member.isfile() and PureWindowsPath(member.name).suffix.lower() in (".mrc", ".json")
