"""Making the versions of a tomogram fit to stand in for each other in training."""

from collections.abc import Mapping
from dataclasses import replace

from tomoloop.errors import TomoloopError
from tomoloop.events import Notice
from tomoloop.tasks.denoise.maps import Maps
from tomoloop.tasks.tomogram import Tomogram


def matched(flavours: Mapping[str, Tomogram]) -> tuple[dict[str, Tomogram], list[Notice]]:
    """With the first one's contrast, since opposite ones would cancel when they are blended."""
    result, notices = dict(flavours), []
    (_, main), *others = flavours.items()
    for name, other in others:
        if main.volume.channels or other.volume.channels:
            continue
        pair = Maps((main.at(None), other.at(None)))
        try:
            correlation = pair.require_one_specimen(pair.planes())
        except TomoloopError as error:
            notices.append(Notice(str(error), warning=True))
            continue
        if correlation < 0:
            own = other.normalisation
            result[name] = other.normalised(replace(own, scale=-own.scale))
            notices.append(Notice(f"{other.volume} is inverted, to match {main.volume}."))
    return result, notices
