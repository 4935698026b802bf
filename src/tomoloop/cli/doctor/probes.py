"""What `doctor` runs in child processes. Each yields facts by name."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from tomoloop import events

Facts = Iterator[tuple[str, Any]]


def imports(*modules: str) -> Facts:
    for module in modules:
        import_module(module)
        yield module, True


def devices() -> Facts:
    import torch

    from tomoloop.engine.devices import choose_device, present_devices

    yield "version", torch.__version__
    yield "cuda", torch.version.cuda
    # torch only warns of a driver that it cannot use.
    with warnings.catch_warnings(record=True) as caught:
        present = present_devices()
    yield "gpus", sum(map(str.isdecimal, present))
    yield "warning", str(caught[0].message).splitlines()[0] if caught else None
    found = []
    for name in present:
        try:
            device = choose_device(name)
            ones = torch.ones(1, 1, 3, 3, 3, device=device.handle)
            torch.nn.functional.conv3d(ones, ones).item()
            free = f"{device.free_memory() / 1e9:.1f} GB free"
            found.append((name, True, f"{device.describe(device.training_dtype)}, {free}"))
        except RuntimeError as error:
            found.append((name, False, str(error).splitlines()[0]))
        yield "devices", found


def cache() -> Facts:
    from tomoloop.io import library

    folder = library.cache_directory().absolute()
    yield "folder", str(folder)
    entries = events.run(library.entries()).values()
    yield "models", sum(bool(entry.weights) and not entry.missing for entry in entries)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
        file.write(b"0")
    yield "free", shutil.disk_usage(nearest).free
