"""Training sets in `.tar` and `.scnt` archives."""

import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path, PureWindowsPath

from tomoloop.errors import TomoloopError

SUFFIXES = (".tar", ".scnt")


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def unpacked(archive: Path) -> Path:
    """A temporary folder with the archive's boxes. It lasts as long as the process."""
    return Path(_unpack(archive, archive.stat().st_mtime_ns, Path.cwd()).name) / archive.stem


@cache
def _unpack(archive: Path, *version: object) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="tomoloop-", ignore_cleanup_errors=True)
    try:
        with tarfile.open(archive) as tar:
            members = [member for member in tar if _is_wanted(member, archive)]
            if sum(member.size for member in members) > shutil.disk_usage(folder.name).free:
                raise TomoloopError(
                    f"{archive} does not fit into {tempfile.gettempdir()}. "
                    "Set TMPDIR to a larger disk, or unpack it yourself."
                )
            tar.extractall(Path(folder.name) / archive.stem, members, filter="data")
    except BaseException as error:
        folder.cleanup()
        if isinstance(error, tarfile.TarError | EOFError):
            raise TomoloopError(f"{archive} is not a whole tar archive. Copy it again.") from None
        raise
    return folder


def _is_wanted(member: tarfile.TarInfo, archive: Path) -> bool:
    name = PureWindowsPath(member.name)  # It splits at both kinds of slash.
    if name.anchor or ".." in name.parts or not (member.isfile() or member.isdir()):
        raise TomoloopError(
            f"{archive} holds {member.name}, which is a link or lies outside the archive. "
            "Pack the set again, from inside its folder."
        )
    return member.isfile() and name.suffix.lower() in (".mrc", ".json")
