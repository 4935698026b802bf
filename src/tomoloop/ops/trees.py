"""A morphology reduced to its branching nodes and tips, with their features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomoloop.io.morphologies import NEURITE_TYPES, Morphology

# The columns of each feature. Sizes are logarithms, so that a change of scale is a shift.
COLUMNS = {
    "path_distance": ("path",),
    "diameter": ("diameter",),
    "radial_distance": ("radial",),
    "position": ("x", "y", "z", "aside", "deep", "ahead", "behind", "off_centre"),
    "branch": (
        "length",
        "straightness",
        "dx",
        "dy",
        "dz",
        "upright",
        "onward",
        "bend",
        "outward",
        "order",
        "tips",
        "cable",
        "crowding",
    ),
    "type": tuple(NEURITE_TYPES),
}
NAMES = [name for names in COLUMNS.values() for name in names]
SIZES = [
    NAMES.index(name)
    for name in ("path", "radial", *COLUMNS["position"][3:], "length", "cable", "crowding")
]
NEIGHBOURS = 8
QUANTILES = (0.02, 0.15, 0.5, 0.85, 0.98)


@dataclass(frozen=True)
class Tree:
    """Node 0 is the soma or, without one, the first root. Every other node ends a branch."""

    places: NDArray[np.float32]
    parents: NDArray[np.int64]
    features: NDArray[np.float32]
    """(nodes, NAMES)"""
    has_soma: bool

    def positioned(self, absolute: bool) -> "Tree":
        """Skeletons without a soma come from one shared volume, in which their place tells much."""
        features = self.features.copy()
        features[:, columns_of(["position"])[:3]] = self.places - self.places[0] * (not absolute)
        return Tree(self.places, self.parents, features, has_soma=not absolute)

    def of_type(self, neurites: str) -> "Tree":
        if neurites == "all":
            return self
        kept = self.features[:, NAMES.index(neurites)] > 0
        kept[0] = True
        # A branch whose parent is left out hangs on the soma.
        parents = ((kept.cumsum() - 1) * kept)[self.parents[kept]]
        return Tree(self.places[kept], parents, self.features[kept], self.has_soma)


def columns_of(features: Sequence[str]) -> list[int]:
    return [NAMES.index(name) for feature in features for name in COLUMNS[feature]]


def reduce(cell: Morphology) -> Tree:
    from scipy.spatial import KDTree

    points, first, last = (
        cell.points.astype(float),
        cell.offsets[:-1].astype(int),
        cell.offsets[1:].astype(int) - 1,
    )
    travelled = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    children = np.bincount(cell.parents + 1, minlength=len(first) + 1)[1:]

    # A section that is its parent's only child continues the parent's branch.
    node, parents = np.zeros(len(first), int), [0]
    for section, parent in enumerate(cell.parents.tolist()):
        if parent >= 0 and children[parent] == 1:
            node[section] = node[parent]
        else:
            node[section] = len(parents)
            parents.append(int(node[parent]) if parent >= 0 else 0)
    count, up = len(parents), np.array(parents)
    origin = points[0] if cell.soma is None else cell.soma
    places, types = np.tile(origin, (count, 1)).astype(float), np.zeros(count, int)
    places[node], types[node] = points[last], cell.types
    starts = places.copy()
    starts[node[::-1]] = points[first[::-1]]
    length = np.bincount(node, travelled[last] - travelled[first], count)
    diameter = np.bincount(node, np.add.reduceat(cell.diameters, first), count) / np.bincount(
        node, last - first + 1, count
    ).clip(1)
    diameter[0] = diameter.max()

    path, order, cable = length.copy(), np.zeros(count), length.copy()
    tips = 1.0 * (np.bincount(up[1:], minlength=count) == 0)
    for index in range(1, count):
        path[index] += path[up[index]]
        order[index] = order[up[index]] + 1
    for index in range(count - 1, 0, -1):
        tips[up[index]] += tips[index]
        cable[up[index]] += cable[index]

    offset = places - (places.mean(0) if cell.soma is None else origin)
    outward, radial = _unit(offset)
    # Files disagree about which way along y is up, so "ahead" is where the axon reaches furthest.
    axon = types == NEURITE_TYPES["axon"]
    way = np.sign((length * (axon | ~axon.any())) @ offset[:, 1] ** 3) or 1
    middles = [offset[side].mean(0) if side.any() else np.zeros(3) for side in (axon, ~axon)]
    off_centre = _unit(offset - np.where(axon[:, None], *middles))[1]
    direction, chord = _unit(places - starts)
    crowding = KDTree(places).query(places, [min(NEIGHBOURS + 1, count)])[0][:, 0]
    unit = max(1e-9, 0.02 * np.median(length[1:]))

    def log(size: NDArray[np.number]) -> NDArray[np.floating]:
        return np.asarray(np.log(size + unit))

    columns = [
        log(path),
        np.log(np.abs(diameter) + 1e-2),
        log(radial),
        *(places - origin).T,
        *(log(np.abs(offset[:, axis]) + 50 * unit) for axis in (0, 2)),
        *(log((sign * offset[:, 1]).clip(0) + 50 * unit) for sign in (way, -way)),
        log(off_centre),
        log(length),
        chord / (length + 1e-9),
        *direction.T,
        np.abs(direction[:, 1]),
        way * direction[:, 1],
        (direction * direction[up]).sum(1),
        (direction * outward).sum(1),
        np.log1p(order),
        np.log(tips),
        log(cable),
        log(crowding),
        *(types == value for value in NEURITE_TYPES.values()),
    ]
    return Tree(
        places.astype(np.float32), up, np.stack(columns, 1, dtype=np.float32), cell.soma is not None
    )


def _unit(vectors: NDArray[np.floating]) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    lengths = np.linalg.norm(vectors, axis=1)
    return vectors / (lengths[:, None] + 1e-9), lengths
