"""Centre lines of the filaments in a mask, followed straight through crossings.

A wave is sent through each object from one of its ends. Each connected piece of each of its
fronts is a disc across a filament, and the discs' centroids trace the axis. Unlike thinning,
this also works for hollow tubes.
"""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from tomoloop.geometry import Vector

MAX_BEND = np.cos(np.radians(30))
SLIVER = 0.35  # of a typical disc
MAX_GAP = 5  # in filament widths

Floats = NDArray[np.float64]


def trace(cells: NDArray[np.intp], weights: Floats, cell: Vector) -> tuple[list[Floats], float]:
    """Each filament's path as (z, y, x) in the units of `cell`, and their typical width.

    `weights` says what share of each of the `cells` is in the mask.
    """
    if len(cells) < 2:
        return [], 0
    points = cells * np.array(cell)
    pairs = KDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray")
    pairs = pairs.astype(np.int32)
    lengths = np.sqrt(sum((axis[pairs[:, 0]] - axis[pairs[:, 1]]) ** 2 for axis in points.T))
    graph = _graph(pairs, len(cells), lengths)
    objects = csgraph.connected_components(graph, directed=False)[1]
    distance = np.zeros(len(cells))
    for _ in range(2):  # The cell that is farthest from anywhere lies at an end.
        sources = np.lexsort((-distance, objects))[
            np.unique(np.sort(objects), return_index=True)[1]
        ]
        distance = csgraph.dijkstra(graph, directed=False, indices=sources, min_only=True)

    def discs_of(thickness: float) -> tuple[NDArray[np.int32], Floats]:
        front = (distance // thickness)[pairs]
        within = _graph(pairs[front[:, 0] == front[:, 1]], len(cells))
        discs = csgraph.connected_components(within, directed=False)[1]
        return discs, np.bincount(discs, weights) * np.prod(cell) / thickness

    discs, areas = discs_of(2 * max(cell))
    width = 2 * np.sqrt(np.median(areas[discs]) / np.pi)
    discs, areas = discs_of(max(2 * max(cell), 0.75 * width))
    centres = (
        np.stack([np.bincount(discs, weights * axis) for axis in points.T], 1)
        / np.bincount(discs, weights)[:, None]
    )

    # Only full discs lie on an axis: slivers are ends and bumps, and double ones are crossings.
    typical = ndimage.median(areas[discs], objects, np.arange(objects.max() + 1))
    relative = areas / typical[objects[np.unique(discs, return_index=True)[1]]]
    ends = discs[pairs]
    touching = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]], axis=1), axis=0)
    links = touching[(relative[touching] > SLIVER).all(1)]
    slivers: dict[int, list[int]] = {}
    for one, other in np.concatenate([touching, touching[:, ::-1]]).tolist():
        if relative[other] <= SLIVER:
            slivers.setdefault(one, []).append(other)
    plain = (relative < 1.6) & (np.bincount(links.ravel(), minlength=len(areas)) <= 2)
    members = np.split(np.argsort(discs), np.bincount(discs).cumsum())
    pieces = []
    for chain in _chains(links[plain[links].all(1)], len(areas)):
        if len(chain) > 2:
            # Slivers at its ends belong to it too, and make its end slices whole.
            beside = (sliver for disc in chain for sliver in slivers.get(disc, ()))
            own = np.concatenate([members[disc] for disc in {*chain, *beside}])
            pieces.append(_smooth(_recentre(_smooth(centres[chain]), points[own], weights[own])))
    return _join(pieces, width), float(width)


def _recentre(path: Floats, points: Floats, weights: Floats) -> Floats:
    """Fronts cross a filament at a slant. Slices square to a first path give truer centroids."""
    nearest = KDTree(path).query(points)[1]
    mass = np.bincount(nearest, weights)
    sums = np.stack([np.bincount(nearest, weights * axis) for axis in points.T], axis=1)
    return sums[mass > 0] / mass[mass > 0, None] if np.count_nonzero(mass) > 2 else path


def sample(path: Floats, spacing: float) -> tuple[Floats, Floats]:
    """Points at even steps along a path, centred on it, and the unit tangents there."""
    along = arc_lengths(path)
    steps = np.arange(along[-1] // spacing + 1) * spacing + along[-1] % spacing / 2
    points, tangents = (
        np.stack([np.interp(steps, along, axis) for axis in values.T], axis=1)
        for values in (path, np.gradient(path, along, axis=0))
    )
    return points, tangents / np.linalg.norm(tangents, axis=1, keepdims=True)


def arc_lengths(path: Floats) -> Floats:
    return np.append(0, (np.linalg.norm(np.diff(path, axis=0), axis=1) + 1e-9).cumsum())


def _graph(pairs: NDArray[np.integer], count: int, lengths: Floats | None = None) -> coo_array:
    return coo_array(
        (np.ones(len(pairs)) if lengths is None else lengths, tuple(pairs.T)), (count, count)
    ).tocsr()


def _chains(links: NDArray[np.integer], count: int) -> list[list[int]]:
    """The nodes of each path or ring in a graph without branches, in order."""
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for first, second in links.tolist():
        neighbours[first].append(second)
        neighbours[second].append(first)
    chains, seen = [], set()
    for start in sorted(range(count), key=lambda node: len(neighbours[node])):
        chain, ahead = [], [start]
        while ahead := [node for node in ahead if node not in seen]:
            chain.append(ahead[0])
            seen.add(ahead[0])
            ahead = neighbours[ahead[0]]
        chains += [chain] * bool(chain)
    return chains


def _smooth(path: Floats) -> Floats:
    """The discs at a chain's ends lie off the axis, so the line is continued to them instead."""
    if len(path) >= 6:
        path = np.pad(path[1:-1], ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    extended = np.pad(path, ((4, 4), (0, 0)), "reflect", reflect_type="odd")
    return np.asarray(ndimage.gaussian_filter1d(extended, 1, axis=0)[4:-4])


def _join(pieces: list[Floats], width: float) -> list[Floats]:
    """Bridge crossings and gaps between ends that point at each other, the straightest first."""
    if not pieces:
        return []
    # End 2n is the start of piece n, and 2n + 1 its finish.
    sides = [side for piece in pieces for side in (piece, piece[::-1])]
    ends = np.array([side[0] for side in sides])
    outward = np.array([side[0] - side[:5][-1] for side in sides])
    outward /= np.linalg.norm(outward, axis=1, keepdims=True) + 1e-9
    a, b = KDTree(ends).query_pairs(MAX_GAP * width, output_type="ndarray").T
    gap = ends[b] - ends[a]
    facing = -(outward[a] * outward[b]).sum(1)
    heading = (outward[a] - outward[b]) / 2
    ahead = (gap * heading).sum(1)
    aside = np.linalg.norm(gap - ahead[:, None] * heading, axis=1) / width
    fits = (facing > MAX_BEND) & (ahead > 0) & (aside < 0.75) & (a // 2 != b // 2)
    cost = (1 - facing) * 4 + aside + ahead / (MAX_GAP * width)
    links, used = [(end, end + 1) for end in range(0, len(ends), 2)], set[int]()
    for index in np.flatnonzero(fits)[cost[fits].argsort()]:
        if not used & {a[index], b[index]}:
            used |= {a[index], b[index]}
            links.append((a[index], b[index]))
    return [
        np.concatenate(
            [sides[end] for end, other in itertools.pairwise(chain) if end // 2 == other // 2]
        )
        for chain in _chains(np.array(links), len(ends))
    ]
