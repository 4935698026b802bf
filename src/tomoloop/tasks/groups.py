"""Splitting files so that those of one source stay on one side."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tomoloop.events import Notice

LARGEST_SHARE = 0.35
BY_FILE = " If the files are not tiles of larger images, use --split file."


def source_images(names: Sequence[str], split: str = "source") -> list[str]:
    """slide_3_017 is a tile of slide_3, unless all the names would then be one image."""
    sources = [re.sub(r"[_-]\d+$", "", name) for name in names]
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
        room = len(groups) * max(share, LARGEST_SHARE * (not count), 1.5 * share)
        spares = all(taken[label] + n <= totals[label] / 2 for label, n in more.items())
        if count < share * len(groups) and count + len(members[group]) <= room and spares:
            held[members[group]] = True
            taken += more
    return list(held.tolist())


def describe_split(what: str, held: Sequence[bool], share: float, cure: str = "") -> Notice:
    if share and not any(held):
        return Notice(
            f"{what}: {len(held)}, from too few sources to hold any out.{cure}", warning=True
        )
    return Notice(f"{what}: {len(held) - sum(held)} to train on, {sum(held)} for validation.")
