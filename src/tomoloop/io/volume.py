"""A volume in memory or mapped from a file."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region, Shape, Vector, as_shape, as_vector, format_shape
from tomoloop.io.arrays import Voxels, turned_about_x

ANGSTROMS_PER = {
    **dict.fromkeys(["pm", "picometer"], 0.01),
    **dict.fromkeys(["å", "a", "angstrom", "ångström", "\\u00c5", "\\u212b"], 1.0),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 10.0),
    **dict.fromkeys(["um", "µm", "μm", "micron", "microns", "micrometer", "\\u00b5m"], 1e4),
}


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels as (z, y, x), and where they lie. `voxel_size` is in Å, or None if nobody set it."""

    data: Voxels
    voxel_size: Vector | None = None
    name: str = "volume"
    origin: Vector = (0, 0, 0)
    first_index: Shape = (0, 0, 0)
    path: Path | None = None
    stamp: str | None = None
    """On a file that tomoloop computed: a digest of the model, input and settings."""
    channels: tuple[Voxels, ...] = ()
    """If it has several. `data` is then their mean."""
    in_colour: bool = False
    """Whether those are red, green and blue, from 0 to 255."""
    indexed: bool = False
    """Whether `data` holds the indices of a palette instead, and `channels` its colours."""

    def __post_init__(self) -> None:
        if not isinstance(getattr(self.data, "dtype", None), np.dtype):
            object.__setattr__(self, "data", np.asarray(self.data))
        if "/" in self.name or "\\" in self.name:
            raise TomoloopError(
                f"The name {self.name} would be part of a path. Leave out its slashes."
            )
        shape = self.data.shape
        if len(shape) not in (2, 3) or 0 in shape or self.data.dtype.kind not in "biuf":
            raise TomoloopError(
                f"{self} holds {format_shape(shape)} values of type {self.data.dtype}, "
                "not one volume of real numbers. Save a single greyscale volume."
            )
        if len(shape) == 2:
            object.__setattr__(self, "data", self.data[None])
        if self.voxel_size is not None:
            given: Any = np.asarray(self.voxel_size)
            # mrcfile gives a record of x, y and z.
            lengths = [given[axis] for axis in "zyx"] if given.dtype.names else given
            size = np.array(lengths, float).ravel()
            if len(size) not in (1, 3) or not (np.isfinite(size) & (size > 0)).all():
                raise TomoloopError(
                    f"The voxel size of {self} is {given}. Give one or three lengths in Å."
                )
            object.__setattr__(self, "voxel_size", as_vector(np.broadcast_to(size, 3)))

    def __str__(self) -> str:
        return str(self.path or self.name)

    @property
    def shape(self) -> Shape:
        return as_shape(self.data.shape)

    @property
    def thin_along_y(self) -> bool:
        """Whether y and z look exchanged, as they are straight after IMOD's `tilt`."""
        nz, ny, nx = self.shape
        return 1.5 * ny < min(nz, nx)

    def with_voxel_size(self, apix: float | None) -> "Volume":
        """None keeps its own."""
        return replace(self, voxel_size=(apix, apix, apix)) if apix else self

    def turned_about_x(self) -> "Volume":
        size = self.voxel_size and (self.voxel_size[1], self.voxel_size[0], self.voxel_size[2])
        channels = tuple(map(turned_about_x, self.channels))
        return replace(self, data=turned_about_x(self.data), voxel_size=size, channels=channels)

    def sample(self, slices: int) -> list[NDArray[Any]]:
        """Up to `slices` evenly spaced slices."""
        depth = self.shape[0]
        return [
            np.asarray(self.data[int(z)]) for z in np.linspace(0, depth - 1, min(slices, depth))
        ]

    def integer_range(self) -> tuple[int, int]:
        slabs = (self.data[slab.index] for slab in Region.of(self.shape).slabs())
        lows, highs = zip(*((int(part.min()), int(part.max())) for part in slabs), strict=True)
        return min(lows), max(highs)

    def fingerprint(self) -> str:
        """Tells volumes apart by their contents, without reading all of them."""
        digest = hashlib.sha256(repr(self.shape).encode())
        for plane in (*self.sample(5), np.asarray(self.data[:, self.shape[1] // 2])):
            digest.update(plane.astype(np.float32).tobytes())
        return digest.hexdigest()[:16]


def angstroms(length: float, unit: object) -> float:
    """0 for a unit that is not one of microscopy."""
    return length * ANGSTROMS_PER.get(str(unit).lower(), 0)


def known_voxel_size(sizes: Iterable[float], depth: int) -> Vector | None:
    """What a header's (z, y, x) voxel size is worth: 0, 1 and infinity are placeholders."""
    z, y, x = (float(f"{size:.7g}") for size in sizes)
    known = (x if depth == 1 else z, y, x)
    return known if all(0 < size < math.inf and size != 1 for size in known) else None


def cut_short(path: Path, expected: int, actual: int) -> TomoloopError:
    return TomoloopError(
        f"{path} is cut short: its header promises {expected} bytes and it has {actual}. "
        "Copy or write it again."
    )


def require_same_shape(volume: Volume, like: Volume) -> None:
    if volume.shape != like.shape:
        raise TomoloopError(
            f"{volume} is {format_shape(volume.shape)} but {like} is {format_shape(like.shape)}. "
            "Check that they belong together, and save them on the same grid."
        )
