"""Pairing files by name: TS_9_rec with TS_9_actin, and never with TS_90_actin."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tomoloop.errors import TomoloopError
from tomoloop.io.volumes import Source, is_unnamed, name_of

# Numbers that describe a reconstruction or a segmentation, and do not identify its tomogram.
DESCRIPTION = re.compile(
    r"(?<![^\W_])(\d+([.p]\d+)?_?apx|\d+[.p]\d+_?a|bin_?\d+|half_?[012]|n2n|[23]d|v\d+)(?![^\W_])"
    r"|__.*"
)

PART = re.compile(r"[^\W_]+")  # of a name, between its punctuation

Words = tuple[str, ...]


def words(name: str) -> Words:
    """A single letter belongs to the number before it, as in TS_1a."""
    return tuple(re.findall(r"\d+(?:[^\W\d_](?![^\W_]))?|[^\W\d_]+", _folded(name)))


def _folded(name: str) -> str:
    """macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.casefold())


def _is_number(word: str) -> bool:
    return word[0].isdigit()


@dataclass(frozen=True)
class _Name:
    words: Words
    stem: Words
    """Without descriptions, or the ending that every name in its list has."""
    core: Words
    """Also without the words that start every name, and without leading zeros."""
    known: frozenset[str]
    """Its words that the other list uses too. Those tell tomograms apart, unlike `rec`."""

    @property
    def numbered(self) -> Words:
        """Up to its last number."""
        return self.stem[: len(self.stem) - _shared_start([self.stem[::-1]], _is_number)]


def _related(*names: Words) -> bool:
    """Whether one is the other with more words at its end, none of them a number."""
    shorter, longer = sorted(names, key=len)
    start, rest = longer[: len(shorter)], longer[len(shorter) :]
    return bool(start) and start == shorter and not any(map(_is_number, rest))


# From the most to the least convincing. The first that finds anything decides.
RULES: tuple[Callable[[_Name, _Name], bool], ...] = (
    lambda a, b: a.words == b.words,
    lambda a, b: bool(a.stem) and a.stem == b.stem and a.known == b.known,
    lambda a, b: _related(a.stem, b.stem) and a.known == b.known,
    lambda a, b: bool(a.stem) and a.stem == b.stem,
    lambda a, b: _related(a.stem, b.stem),
    lambda a, b: bool(a.numbered) and a.numbered == b.numbered and a.known == b.known,
    lambda a, b: bool(a.core) and a.core == b.core,
)


def candidates(names: Sequence[str], others: Sequence[str]) -> list[list[int]]:
    """For each name, the positions in `others` that fit it best."""
    theirs = _parse(others, names)

    def best(name: _Name) -> list[int]:
        fits = ([i for i, other in enumerate(theirs) if rule(name, other)] for rule in RULES)
        return next(filter(None, fits), [])

    return [best(name) for name in _parse(names, others)]


def contradict(name: str, other: str) -> bool:
    """Whether two names are numbered, and as different tomograms."""
    first, second = (
        [w.lstrip("0") for w in words(_plain(n)) if _is_number(w)] for n in (name, other)
    )
    return bool(first and second) and first[0] not in second and second[0] not in first


def pair(
    sources: Sequence[Source], others: Sequence[Source], what: str, chosen: bool = True
) -> list[Source]:
    """The one partner in `others` of each source.

    One file with one file needs no match if the user has `chosen` just those two.
    """
    names, other_names = [name_of(s) for s in sources], [name_of(other) for other in others]
    if len(sources) == len(others):
        by_position = all(map(is_unnamed, sources)) or all(map(is_unnamed, others))
        if by_position or (len(sources) == 1 and (chosen or not contradict(*names, *other_names))):
            return list(others)
    found = candidates(names, other_names)
    cure = "Name partners alike up to their last word, as TS_9_rec.mrc and TS_9_actin.mrc are."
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


def _plain(name: str) -> str:
    return DESCRIPTION.sub("_", _folded(name)).strip("_") or name


def _parse(names: Sequence[str], others: Sequence[str]) -> list[_Name]:
    parts = [tuple(PART.findall(_plain(name))) for name in names]
    several = len(set(parts)) > 1
    # An ending such as SIRT15 or 80S may hold digits, but a bare number identifies.
    ending = _shared_start([part[::-1] for part in parts], str.isdigit) if several else 0
    stems = [words(" ".join(part[: len(part) - ending])) for part in parts]
    opening = _shared_start(stems, _is_number) if several else 0
    vocabulary = {word for other in others for word in PART.findall(_folded(other))}
    return [
        _Name(
            words(name),
            stem,
            tuple(word.lstrip("0") for word in stem[opening:]),
            frozenset(PART.findall(_folded(name))) & vocabulary,
        )
        for name, stem in zip(names, stems, strict=True)
    ]


def _shared_start(names: Sequence[Words], until: Callable[[str], bool]) -> int:
    columns = zip(*names, strict=False)
    return len(list(takewhile(lambda c: len(set(c)) == 1 and not until(c[0]), columns)))
