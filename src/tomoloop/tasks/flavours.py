"""Whether the versions of a tomogram can stand in for each other in training."""

from collections.abc import Iterator, Mapping

from tomoloop.errors import TomoloopError
from tomoloop.events import Notice
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.tomogram import Tomogram


def check_flavours(flavours: Mapping[str, Tomogram]) -> Iterator[Notice]:
    """Training blends them with the first, so an opposite one would cancel it."""
    main, *others = (tomogram.at(None) for tomogram in flavours.values())
    for other in others:
        if main.volume.channels or other.volume.channels:
            continue
        pair = Maps((main, other))
        try:
            correlation = pair.require_one_specimen(pair.planes())
        except TomoloopError as error:
            yield Notice(str(error), warning=True)
            continue
        if correlation < 0:
            raise TomoloopError(
                f"{other.volume} has the opposite contrast to {main.volume}. "
                "Invert it, or leave it out."
            )
