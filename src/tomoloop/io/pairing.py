"""Pairing files by name: TS_9_rec with TS_9_actin, and never with TS_90_actin."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tomoloop.errors import TomoloopError
from tomoloop.io.volumes import Source, name_of

# Numbers that describe a reconstruction, and do not identify it.
DESCRIPTION = re.compile(
    r"(?<![^\W_])(\d+([.p]\d+)?_?apx|\d+[.p]\d+_?a|bin_?\d+|half_?[012]|n2n|[23]d|v\d+)(?![^\W_])"
)

Words = tuple[str, ...]


def words(name: str) -> Words:
    return tuple(re.findall(r"[^\W\d_]+|\d+", name.casefold()))


@dataclass(frozen=True)
class _Name:
    words: Words
    stem: Words
    """Without descriptions, or the words that end every name in its list."""
    core: Words
    """Also without the words that start every name."""

    @property
    def numbered(self) -> Words:
        """Up to its last number."""
        return self.stem[: len(self.stem) - _shared_ending([self.stem])]

    def extends(self, other: "_Name") -> bool:
        start, rest = self.stem[: len(other.stem)], self.stem[len(other.stem) :]
        return bool(start) and start == other.stem and not any(map(str.isdigit, rest))


# From the most to the least convincing. The first that finds anything decides.
RULES: tuple[Callable[[_Name, _Name], bool], ...] = (
    lambda a, b: a.words == b.words,
    lambda a, b: bool(a.stem) and a.stem == b.stem,
    lambda a, b: a.extends(b) or b.extends(a),
    lambda a, b: bool(a.numbered) and a.numbered == b.numbered,
    lambda a, b: bool(a.core) and a.core == b.core,
)


def candidates(names: Sequence[str], others: Sequence[str]) -> list[list[int]]:
    """For each name, the positions in `others` that fit it best."""
    theirs = _parse(others)

    def best(name: _Name) -> list[int]:
        fits = ([i for i, other in enumerate(theirs) if rule(name, other)] for rule in RULES)
        return next(filter(None, fits), [])

    return [best(name) for name in _parse(names)]


def pair(sources: Sequence[Source], others: Sequence[Source], what: str) -> list[Source]:
    """The one partner in `others` of each source. One file with one file needs no match."""
    if len(sources) == len(others) == 1:
        return list(others)
    found = candidates([name_of(s) for s in sources], [name_of(other) for other in others])
    cure = "Partners' names start alike, as TS_9_rec.mrc and TS_9_actin.mrc do."
    claimed: dict[int, Source] = {}
    for source, fits in zip(sources, found, strict=True):
        if not fits:
            offered = ", ".join(map(str, others[:8])) + (", ..." if len(others) > 8 else "")
            raise TomoloopError(f"{source} has no {what} among {offered}. {cure}")
        if len(fits) > 1:
            rivals = " and ".join(str(others[i]) for i in fits)
            raise TomoloopError(f"{rivals} could each be the {what} of {source}. Give only one.")
        if (first := claimed.setdefault(fits[0], source)) is not source:
            raise TomoloopError(
                f"{others[fits[0]]} could be the {what} of {first} or of {source}. {cure}"
            )
    return [others[fits[0]] for fits in found]


def _parse(names: Sequence[str]) -> list[_Name]:
    plain = [words(DESCRIPTION.sub("_", name.casefold())) or words(name) for name in names]
    several = len(set(plain)) > 1
    ending = _shared_ending(plain) if several else 0
    stems = [name[: len(name) - ending] for name in plain]
    opening = _shared_ending([stem[::-1] for stem in stems]) if several else 0
    return [_Name(words(n), stem, stem[opening:]) for n, stem in zip(names, stems, strict=True)]


def _shared_ending(names: Sequence[Words]) -> int:
    """How many words, none of them a number, end every name."""
    columns = zip(*(name[::-1] for name in names), strict=False)
    return len(list(takewhile(lambda c: len(set(c)) == 1 and not c[0].isdigit(), columns)))
