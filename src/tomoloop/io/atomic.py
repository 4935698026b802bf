"""Outputs that appear whole or not at all."""

import errno
import glob
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tomoloop.errors import TomoloopError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden path to build a file or folder at. It replaces `target` if the block succeeds."""
    target = target.resolve()
    partial = _sibling(target, "partial")
    try:
        with writing_to(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            if partial.is_dir():
                _replace_folder(partial, target)
            else:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                _replace_file(partial, target)
    finally:
        _remove(partial)
    for ending in ("partial", "old"):
        for left_by_a_kill in target.parent.glob(f".{glob.escape(target.name)}.????????.{ending}"):
            _remove(left_by_a_kill)


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    """Words the usual failures for a user."""
    try:
        yield
    except (FileExistsError, NotADirectoryError) as error:
        raise TomoloopError(
            f"Cannot write {target}: a file is in the way. Choose a folder."
        ) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TomoloopError(f"No room to write {target}. Free some space and retry.") from error


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def _sibling(target: Path, ending: str) -> Path:
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}.{ending}")


def _replace_file(partial: Path, target: Path) -> None:
    """Windows refuses for as long as somebody is reading the old one, such as a run's log."""
    for pause in (0.05, 0.2, 1, 3) * (os.name == "nt"):
        with suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(pause)
    partial.replace(target)


def _replace_folder(partial: Path, target: Path) -> None:
    old = _sibling(target, "old")
    if target.exists():
        target.rename(old)
    partial.rename(target)
    _remove(old)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()
