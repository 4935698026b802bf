"""The points of IMOD models.

imodmodel, which writes ours, reads a cut file for ever and refuses meshes of the older kinds.
"""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomoloop.io.volume import cut_short

MODEL_HEADER, OBJECT_HEADER, COUNTS = 240, 176, 16
POINT = 12


def read_points(path: Path) -> NDArray[np.float64]:
    """Every point of every contour, as (z, y, x)."""
    raw, position, contours = path.read_bytes(), MODEL_HEADER, [np.empty(0)]
    if not raw.startswith(b"IMOD"):
        raise ValueError("it does not start as a binary model does")
    while (kind := raw[position : position + 4]) != b"IEOF":
        start = position + 4
        first, second = struct.unpack(">II", raw[start : start + 8].ljust(8, b"\0"))
        # Each other kind of chunk starts with its length.
        position = start + {
            b"OBJT": OBJECT_HEADER,
            b"CONT": COUNTS + POINT * first,
            b"MESH": COUNTS + POINT * first + 4 * second,
        }.get(kind, 4 + first)
        if position + 4 > len(raw):
            raise cut_short(path, position + 4, len(raw))
        if kind == b"CONT":
            contours.append(np.frombuffer(raw, ">f4", 3 * first, start + COUNTS))
    if not all(np.isfinite(contour).all() for contour in contours):
        raise ValueError("some of its points are not finite")
    return np.concatenate(contours).reshape(-1, 3)[:, ::-1]
