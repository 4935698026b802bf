"""The density and labels of a lamella. Lengths in this file are voxels."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tomoloop.geometry import Region, Shape, Vector, as_vector

VOXEL_SIZE = 10.0
MEMBRANE, PARTICLE, FILAMENT = 1, 2, 3
CLASSES = {MEMBRANE: "membrane", PARTICLE: "particle", FILAMENT: "filament"}

ICE, GOLD = 0.15, 5.0  # relative to protein's contrast against ice
LEAFLET_OFFSET, MEMBRANE_HALF_WIDTH = 2.0, 3.0
FILAMENT_RADIUS, FILAMENT_REPEAT = 3.0, 5.5
# A large subunit, a small one and a stalk, like a ribosome: (centre, radius).
PARTICLE_LOBES = (((0, 0, -2), 8.0), ((0, 2, 5), 6.0), ((3, -6, 2), 4.0))
ATTEMPTS = 30

Floats = NDArray[np.floating]


class Specimen:
    """Vesicles, filaments, particles and gold that never overlap, in a crowded sheet of ice."""

    def __init__(self, shape: Shape, rng: np.random.Generator) -> None:
        self.rng = rng
        self.bounds = Region.of(shape)
        self.density = np.zeros(shape, np.float32)
        self.labels = np.zeros(shape, np.uint8)
        self.occupied = np.zeros(shape, bool)
        self.particle_centres: list[Vector] = []

        z, y, x = (np.arange(n, dtype=np.float32) - (n - 1) / 2 for n in shape)
        slope = rng.uniform(-0.1, 0.1, 2) * shape[0] / shape[1:]
        height = z[:, None, None] - np.float32(slope[0]) * y[:, None] - np.float32(slope[1]) * x
        self.thickness = 0.66 * shape[0]
        self.lamella = np.abs(height) < self.thickness / 2

        volume, area = int(self.lamella.sum()), shape[1] * shape[2]
        self._scatter(self._vesicle, volume / 450_000)
        self._scatter(self._filament, volume / 350_000)
        self._scatter(self._particle, volume / 70_000)
        self._scatter(self._gold_bead, area / 20_000)
        self._crowd()

    def _scatter(self, place: Callable[[], bool], count: float) -> None:
        for _ in range(int(np.ceil(count))):
            any(place() for _ in range(ATTEMPTS))

    def _site(self, depth: float | None = None) -> Floats:
        """A point at `depth` between the lamella's faces (-1 to 1), or anywhere inside."""
        nz, ny, nx = self.bounds.shape
        depth = self.rng.uniform(-0.8, 0.8) if depth is None else depth
        return np.array([(nz + depth * self.thickness) / 2, *self.rng.uniform(0, (ny, nx))])

    def _neighbourhood(self, centre: Floats, reach: float) -> tuple[Region, Floats]:
        """The voxels near `centre`, and their (z, y, x, 3) offsets from it."""
        region = Region.between(centre - reach, centre + reach + 1) & self.bounds
        grid = np.moveaxis(np.indices(region.shape, np.float32), 0, -1)
        return region, grid + (region.start - centre).astype(np.float32)

    def _add(self, region: Region, density: Floats, body: NDArray[np.bool_], label: int) -> bool:
        """Add an object, cut at the lamella's faces, unless it touches another."""
        inside = self.lamella[region.index]
        body = body & inside
        if not body.any() or self.occupied[region.index][body].any():
            return False
        self.density[region.index] += density * inside
        self.labels[region.index][body] = label
        self.occupied[region.index] |= ndimage.maximum_filter(body, 3)
        return True

    def _vesicle(self) -> bool:
        radius = self.rng.uniform(14, np.clip(min(self.bounds.shape[1:]) / 4, 15, 48))
        region, offset = self._neighbourhood(self._site(), 1.25 * radius + 6)
        stretch = self.rng.uniform(0.8, 1.25, 3)
        local = offset @ Rotation.random(random_state=self.rng).as_matrix() / stretch
        length = np.linalg.norm(local, axis=-1) + 1e-6
        gradient = np.linalg.norm(local / stretch, axis=-1) / length + 1e-6
        distance = np.abs(length - radius) / gradient
        leaflets = 1.3 * np.exp(-0.5 * ((distance - LEAFLET_OFFSET) / 0.9) ** 2)
        return self._add(region, leaflets, distance <= MEMBRANE_HALF_WIDTH, MEMBRANE)

    def _filament(self) -> bool:
        along = np.arange(-1, 1, 1 / 400) * self.rng.uniform(50, 110)
        heading, climb = self.rng.uniform(0, 2 * np.pi), self.rng.normal(0, 0.15)
        tangent = np.array([climb, np.sin(heading), np.cos(heading)]) / np.hypot(climb, 1)
        bend = np.cross(tangent, self.rng.normal(0, 0.0015, 3))
        axis = self._site() + np.outer(along, tangent) + np.outer(along**2, bend)
        region = Region.between(axis.min(0), axis.max(0)).grown(6) & self.bounds
        near = np.zeros(region.shape, bool)
        voxels = np.round(axis).astype(int) - region.start
        near[tuple(voxels[((voxels >= 0) & (voxels < region.shape)).all(1)].T)] = True
        near = ndimage.maximum_filter(near, 9)
        distance, density = np.full(region.shape, np.inf), np.zeros(region.shape)
        distance[near], nearest = KDTree(axis - region.start).query(np.argwhere(near))
        subunits = 1 + 0.25 * np.cos(2 * np.pi * along[nearest] / FILAMENT_REPEAT)
        density[near] = subunits * _soft_edge(distance[near] - FILAMENT_RADIUS)
        return self._add(region, density, distance <= FILAMENT_RADIUS, FILAMENT)

    def _particle(self) -> bool:
        centre = self._site()
        region, offset = self._neighbourhood(centre, 13)
        local = offset @ Rotation.random(random_state=self.rng).as_matrix()
        distance = np.min([np.linalg.norm(local - c, axis=-1) - r for c, r in PARTICLE_LOBES], 0)
        texture = 1 + 0.5 * np.sin(local * (1.1, 0.9, 1.3)).prod(-1)
        whole = self.lamella[region.index][distance <= 0].all()
        if not (
            whole and self._add(region, texture * _soft_edge(distance), distance <= 0, PARTICLE)
        ):
            return False
        self.particle_centres.append(as_vector(centre))
        return True

    def _gold_bead(self) -> bool:
        region, offset = self._neighbourhood(self._site(self.rng.choice([-0.8, 0.8])), 6)
        distance = np.linalg.norm(offset, axis=-1) - 4
        return self._add(region, GOLD * _soft_edge(distance), distance <= 0, 0)

    def _crowd(self) -> None:
        """Fill the space between objects with small, unlabelled proteins."""
        field = ndimage.gaussian_filter(
            self.rng.standard_normal(self.bounds.shape, np.float32), 1.8
        )
        proteins = 0.7 * _soft_edge((1.7 - field / field.std()) * 2.5)
        self.density += (ICE + proteins * ~self.occupied) * self.lamella


def _soft_edge(distance: Floats) -> Floats:
    """1 inside a surface and 0 outside, with a ramp one voxel wide."""
    return np.clip(0.5 - distance, 0, 1)
