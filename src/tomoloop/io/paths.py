"""From what users type after `--data` to files."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tomoloop.errors import TomoloopError
from tomoloop.io.documents import read_text
from tomoloop.io.ome_zarr import is_zarr


def expand(item: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files that a file, folder, glob or .txt list stands for."""
    item = item.expanduser()
    if item.suffix.lower() == ".txt" and item.is_file():
        found = [path for entry in listed(item) for path in expand(entry, suffixes)]
    elif item.is_dir() and not is_zarr(item):
        found = _files(item.iterdir(), suffixes)
    elif item.exists() or not is_glob(item):
        return [item]
    else:
        found = _files(matches(item), suffixes)
    if not found:
        raise TomoloopError(f"Found no {', '.join(suffixes[:1])} or similar files in {item}.")
    return found


def is_glob(path: Path) -> bool:
    return bool(re.search(r"[*?[]", str(path)))


def matches(pattern: Path) -> list[Path]:
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=_natural)  # noqa: PTH207


def listed(file: Path) -> list[Path]:
    """One path a line, relative to the list's folder or, failing that, the working folder."""
    lines = (line.strip().strip(",;").strip('"') for line in read_text(file).splitlines())
    # Lists that were made on Windows have its slashes.
    names = (line.replace("\\", "/") for line in lines if line and not line.startswith("#"))
    entries = [Path(os.path.expanduser(name)) for name in names]  # noqa: PTH111
    if any(entry.suffix.lower() == ".txt" for entry in entries):
        raise TomoloopError(f"{file} lists another list. Put the files themselves in it.")
    return [
        entry if entry.exists() and not (file.parent / entry).exists() else file.parent / entry
        for entry in entries
    ]


def _files(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    def is_wanted(path: Path) -> bool:
        if path.is_dir():
            return ".zarr" in suffixes and is_zarr(path)
        return path.name.lower().endswith(suffixes)

    return sorted((p for p in paths if not p.name.startswith(".") and is_wanted(p)), key=_natural)


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), str(path).casefold())
