"""How another thread steers a running job."""

import threading
from dataclasses import dataclass, field

from tomoloop.geometry import Region


@dataclass(frozen=True)
class View:
    """What the user is looking at, in the voxels of a project's tomogram."""

    tomogram: str
    region: Region


@dataclass
class Steering:
    stop: threading.Event = field(default_factory=threading.Event)
    paused: bool = False
    view: View | None = None
