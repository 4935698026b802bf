"""From files to trees, which are cached."""

import hashlib
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tomoloop.errors import USER_ERRORS, TomoloopError
from tomoloop.events import Job, Progress
from tomoloop.io.atomic import staged
from tomoloop.io.morphologies import read_morphology
from tomoloop.ops.trees import NAMES, Tree, reduce

CACHE_VERSION = f"1 {NAMES}"


def read_tree(path: Path, neurites: str = "all") -> Tree:
    tree = _cached(path).of_type(neurites)
    if len(tree.parents) == 1:
        raise TomoloopError(
            f"{path} has no {neurites} neurites. Leave it out, or use --neurites all."
        )
    return tree


def read_trees(paths: Sequence[Path], neurites: str) -> Job[list[Tree]]:
    trees: list[Tree] = []
    for path in paths:
        yield Progress("Reading morphologies", len(trees) / len(paths))
        trees.append(read_tree(path, neurites))
    return trees


def _cached(path: Path) -> Tree:
    """By the file's contents. A cache that cannot be read or written only costs time."""
    key = hashlib.sha256(CACHE_VERSION.encode() + path.read_bytes()).hexdigest()
    entry = Path.home() / ".tomoloop" / "trees" / key[:2] / f"{key}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), entry.open("rb") as file:
        saved = np.load(file)
        return Tree(saved["places"], saved["parents"], saved["features"], bool(saved["has_soma"]))
    tree = reduce(read_morphology(path))
    with suppress(*USER_ERRORS), staged(entry) as partial, partial.open("wb") as new:
        np.savez(new, **asdict(tree))
    return tree
