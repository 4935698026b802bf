"""Splitting files so that those of one source stay on one side."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from tomoloop.events import Notice

LARGEST_SHARE = 0.35  # that the first group to be held out may take
BY_FILE = " If the files are not tiles of larger images, use --split file."

Item = TypeVar("Item")


def source_of(name: str) -> str:
    """What a tile or box was cut from: its name less any last number."""
    return re.sub(r"[_-]\d+$", "", name)


def source_images(names: Sequence[str], split: str = "source") -> list[str]:
    """slide_3_017 is a tile of slide_3, unless all the names would then be one image."""
    sources = list(map(source_of, names))
    if split == "source" and len(set(sources)) > 1:
        return sources
    return [f"{number} {name}" for number, name in enumerate(names)]


def hold_out(
    groups: Sequence[str], share: float, seed: int, labels: Sequence[object] = ()
) -> list[bool]:
    """Whole groups, up to about `share` of the items. Training keeps most of every label."""
    members: dict[str, list[int]] = {}
    for index, group in enumerate(groups):
        members.setdefault(group, []).append(index)
    held, totals = np.zeros(len(groups), bool), Counter(labels)
    taken = Counter[object]()
    for group in sorted(members, key=lambda group: zlib.crc32(f"{group} {seed}".encode())):
        count, more = held.sum(), Counter(labels[i] for i in members[group] if labels)
        room = len(groups) * (1.5 * share if count else max(1.5 * share, LARGEST_SHARE))
        spares = all(taken[label] + n <= totals[label] / 2 for label, n in more.items())
        if count < share * len(groups) and count + len(members[group]) <= room and spares:
            held[members[group]] = True
            taken += more
    return list(held.tolist())


def sides(items: Sequence[Item], held: Sequence[bool]) -> tuple[list[Item], list[Item]]:
    """Those for training, and those for validation."""
    pairs = list(zip(items, held, strict=True))
    return [item for item, out in pairs if not out], [item for item, out in pairs if out]


def thinned(items: list[Item], most: int) -> list[Item]:
    """Evenly spaced ones, to bound the time that validation takes."""
    return items[:: max(1, math.ceil(len(items) / most))]


def describe_split(what: str, held: Sequence[bool], share: float, cure: str = "") -> Notice:
    if share and not any(held):
        return Notice(
            f"{what}: {len(held)}, from too few sources to hold any out.{cure}", warning=True
        )
    return Notice(f"{what}: {len(held) - sum(held)} to train on, {sum(held)} for validation.")
