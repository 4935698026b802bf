"""What stands between a damaged or bloated file and the rest of the program."""

import errno
import math
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from tomoloop.errors import TomoloopError
from tomoloop.geometry import format_shape

GIB = 2**30
MAX_SIDE = 2**24
MAX_ON_DISK = 4096 * GIB
MAX_IN_MEMORY = 4 * GIB
NOT_DAMAGE = (errno.ENOENT, errno.EACCES, errno.EMFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)


@contextmanager
def reading(path: Path, kind: str, cure: str = "Copy it again.") -> Iterator[None]:
    """Parsers answer damage with any error at all. This makes it one that names the file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TomoloopError) or getattr(error, "errno", None) in NOT_DAMAGE:
            raise
        plain = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # MorphIO colours its messages.
        cause = " ".join(plain.split())[-200:] or type(error).__name__
        raise TomoloopError(f"{path} is damaged, or is not {kind} ({cause}). {cure}") from None


def leaves_its_folder(name: str) -> bool:
    """Whether a path that should be relative is absolute or climbs, on any system."""
    path = PureWindowsPath(name)  # It splits at both kinds of slash.
    return bool(path.anchor) or ".." in path.parts


def require_at_most(path: Path, what: str, size: int, limit: int = MAX_IN_MEMORY) -> None:
    if size > limit:
        raise TomoloopError(
            f"{path}: {what} would take {size / GIB:.4g} GiB, over the limit of {limit / GIB:g} "
            "GiB. If the file is not damaged, split it or save it in smaller parts."
        )


def require_possible_volume(path: Path, shape: Sequence[int], itemsize: int) -> None:
    if not all(0 < side <= MAX_SIDE for side in shape):
        raise TomoloopError(
            f"{path} claims to be {format_shape(shape)}, and the limit is 1 to {MAX_SIDE} along "
            "each axis. Check the file, or copy it again."
        )
    require_at_most(path, f"{format_shape(shape)} voxels", math.prod(shape) * itemsize, MAX_ON_DISK)
    require_at_most(path, "one slice", math.prod(shape[-2:]) * itemsize)


def require_room(path: Path, size: int) -> None:
    """For unpacking into the temporary folder."""
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        raise TomoloopError(
            f"{path} unpacks to {size / GIB:.4g} GiB, which does not fit into {folder}. "
            "Set TMPDIR to a larger disk."
        )


def require_small_hdf5(path: Path) -> None:
    """A few bytes of HDF5 can declare arrays of any size."""
    import h5py  # Slow to import, and seldom needed.

    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    require_at_most(path, "its arrays", sum(sizes))
