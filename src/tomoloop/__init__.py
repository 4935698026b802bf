"""Train 3D networks on cryo-electron tomograms, in napari or headless."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tomoloop.api import (
        denoise,
        distill,
        evaluate,
        extract,
        pick,
        predict,
        segment,
        train,
        train_denoiser,
    )
    from tomoloop.errors import TomoloopError
    from tomoloop.io.volume import Volume
    from tomoloop.io.volumes import read_volume, write_volume
    from tomoloop.simulate import simulate_tomogram

# Without huge pages for torch's large tensors, faults can take as long as a network's arithmetic.
# torch reads this at its first allocation, and only on Linux.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__all__ = [
    "TomoloopError",
    "Volume",
    "denoise",
    "distill",
    "evaluate",
    "extract",
    "pick",
    "predict",
    "read_volume",
    "segment",
    "simulate_tomogram",
    "train",
    "train_denoiser",
    "write_volume",
]

_MODULES = {
    "TomoloopError": "errors",
    "Volume": "io.volume",
    "read_volume": "io.volumes",
    "write_volume": "io.volumes",
    "simulate_tomogram": "simulate",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import tomoloop` does not load torch."""
    if name in ("nuclei", "patches", "neurons"):
        return import_module(f"tomoloop.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'tomoloop' has no attribute {name!r}")
    return getattr(import_module(f"tomoloop.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
