"""Neuron morphologies through MorphIO, and the tables that list them."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError, missing_extra
from tomoloop.io.guards import reading, require_small_hdf5
from tomoloop.io.tables import read_table

MORPHOLOGY_SUFFIXES = (".swc", ".asc", ".h5")
NEURITE_TYPES = {"axon": 2, "basal": 3, "apical": 4}
UNTYPED = 7


@dataclass(frozen=True)
class Morphology:
    """Unbranched sections, each after its parent. Points are (x, y, z), as in the file."""

    points: NDArray[np.float32]
    diameters: NDArray[np.float32]
    offsets: NDArray[np.int64]
    """Where each section's points start, and where the last one's end."""
    parents: NDArray[np.int64]
    """-1 for a section that starts a tree."""
    types: NDArray[np.int64]
    soma: NDArray[np.float32] | None


def read_morphology(path: Path) -> Morphology:
    try:
        import morphio
    except ImportError:
        raise missing_extra(path, "neurons") from None
    options = morphio.Option.allow_unifurcated_section_change, morphio.WarningHandlerCollector()
    kind = path.suffix.lower()
    with reading(path, "a morphology", "Save it again as SWC, ASC or H5."):
        if kind in (".swc", ".asc"):
            # Comments come in any encoding, and nothing else is beyond ASCII.
            text = path.read_text("ascii", "ignore")
            cell = morphio.Morphology(
                _plain_swc(text) if kind == ".swc" else text, kind[1:], *options
            )
        else:
            require_small_hdf5(path)
            cell = morphio.Morphology(path, *options)
    if not len(cell.section_types):
        raise TomoloopError(f"{path} has no neurites. Leave it out.")
    parents = np.full(len(cell.section_types), -1)
    for parent, children in cell.connectivity.items():
        parents[children] = parent
    soma = np.array(cell.soma.points)
    return Morphology(
        points=np.array(cell.points),
        diameters=np.array(cell.diameters),
        offsets=np.array(cell.section_offsets),
        parents=parents,
        types=np.array(cell.section_types),
        soma=soma.mean(0) if len(soma) else None,
    )


def _plain_swc(text: str) -> str:
    """Skeletons from EM have the type 0, mark forks and ends, or have a soma in mid-tree.
    MorphIO takes none of that, so such nodes become one type of neurite."""
    if not any(line.strip() and not line.lstrip().startswith("#") for line in text.splitlines()):
        raise ValueError("it is empty")
    rows = np.loadtxt(io.StringIO(text), usecols=range(7), ndmin=2)
    types, soma = rows[:, 1], rows[:, 1] == 1
    soma_is_root = (
        np.isin(rows[soma, 6], [-1, *rows[soma, 0]]).all() and (rows[soma, 6] == -1).sum() <= 1
    )
    usual = np.isin(types, list(NEURITE_TYPES.values())) | (soma & soma_is_root)
    if usual.all():
        return text
    rows[~usual, 1] = UNTYPED
    plain = io.StringIO()
    np.savetxt(plain, rows, "%d %d %.8g %.8g %.8g %.8g %d")
    return plain.getvalue()


@dataclass(frozen=True)
class Listed:
    file: Path
    label: str
    group: str
    fold: str | None


def read_neuron_table(path: Path, root: Path | None) -> list[Listed]:
    """Without a group, a neuron is a group of its own."""
    table, _ = read_table(path, ["file", "label"])
    listed = []
    for row in table.to_dict("records"):
        file = (root or path.parent) / row["file"].replace("\\", "/")
        if not file.is_file():
            raise TomoloopError(
                f"{path} lists {row['file']}, which is not at {file}. Give its folder with --root."
            )
        if not row["label"]:
            raise TomoloopError(
                f"{path} has no label for {row['file']}. Add one, or remove the row."
            )
        listed.append(Listed(file, row["label"], row.get("group") or str(file), row.get("fold")))
    if not listed:
        raise TomoloopError(f"{path} lists no neurons. Add a row for each.")
    return listed
