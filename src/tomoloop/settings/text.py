"""Settings as the text that users type."""

import os
import shlex
import subprocess
from typing import Any

from tomoloop.settings.base import flag
from tomoloop.settings.loop import LoopSettings


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, dict):
        return ",".join(f"{key}={as_text(item)}" for key, item in value.items())
    if isinstance(value, tuple | list):
        is_size = len(value) == 3 and all(isinstance(item, int) for item in value)
        return ("x" if is_size else ",").join(map(as_text, value))
    return str(value)


def command_line(settings: LoopSettings) -> str:
    """The command that trains with these settings, quoted for this system's shell."""
    words = ["tomoloop", *settings.command.split()]
    values = settings.model_dump(mode="json")
    for name in settings.changed(*values):
        value = values[name]
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif name in settings.movable and isinstance(value, list):
            words += [flag(name), *(f"./{one}" if one.startswith("-") else one for one in value)]
        elif as_text(value).startswith("-"):
            words.append(f"{flag(name)}={as_text(value)}")
        else:
            words += [flag(name), as_text(value)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
