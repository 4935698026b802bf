"""Judging results: size filter, surfaces, agreement, scores and export."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Surface
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress
from tomoloop.geometry import Region
from tomoloop.gui.display import label_colours
from tomoloop.gui.jobs import Work
from tomoloop.gui.overlay import Overlay
from tomoloop.gui.results import Results
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import SUMMARY, TASK, State
from tomoloop.io.arrays import Computed, Converted, Voxels
from tomoloop.io.labels import FEATURE, IGNORE
from tomoloop.io.project.imports import reference_mask
from tomoloop.io.segmentations import level
from tomoloop.io.volumes import read_volume
from tomoloop.tasks.segment import review
from tomoloop.tasks.segment.review import Overview

HIT, FALSE, MISSED = 3, 1, 2
AGREEMENT_COLOURS = {HIT: "#009e73", FALSE: "#ff4081", MISSED: "#2979ff"}


class Review:
    def __init__(self, state: State, scene: Scene, results: Results) -> None:
        self.state, self.scene, self.results = state, scene, results
        self.smallest = 0
        self.rival: str | None = None
        """Another run to compare with. Without one, agreement is with the reference labels."""
        self.show_agreement = False
        self.comparing = False
        self.overviews: dict[str, Overview] = {}
        self._summarised: object = None
        self._filtered: object = None
        # It may have had to wait for another task.
        state.changed.connect(lambda: state.attempt(self._filter))

    @property
    def runs(self) -> list[str]:
        chosen = [self.results.run, self.rival if self.rival in self.results.runs else None]
        return list(dict.fromkeys(filter(None, chosen)))

    def change(self, **options: Any) -> None:
        vars(self).update(options)
        self.state.select()

    def sync(self) -> None:
        if self.scene.volume is None:
            return
        self._filter()
        feature = self.state.feature
        overlay = self.results.overlays.get(feature.name) if feature else None
        if not self.show_agreement:
            self.scene.remove("agreement")
        what = overlay, self.runs, self.state.current()[1].references
        if self.scene.differs("agreement", self.show_agreement and what):
            self.comparing = False
            if self.show_agreement:
                data = self._agreement(feature.name, overlay) if feature and overlay else None
                self.comparing = data is not None
                look = {"colormap": label_colours(AGREEMENT_COLOURS), "opacity": 0.6}
                layer = self.scene.show("agreement", Labels, data or self.scene.blank(), **look)
                layer.editable = False
            for name in self.state.document.feature_names:
                if (layer := self.scene.layer("result", name)) is not None:
                    layer.visible = not self.comparing
        if self.scene.differs("agreement threshold", self.results.threshold):
            self.scene.redraw("agreement")

    def summarise(self) -> None:
        """Bring the gallery and the curves up to date, in the background."""
        project, runs = self.state.project, self.runs
        busy = self.state.jobs[SUMMARY] or self.state.jobs[TASK] or self.results.training in runs
        if project is None or busy:
            return
        entries = project.document.tomograms
        files = {
            (run, name): found
            for run in runs
            for name, found in self.results.all_files(run).items()
        }
        times = [path.stat().st_mtime_ns for found in files.values() for path in found.values()]
        wanted = project, files, times, [entry.references for entry in entries]
        if wanted != self._summarised:
            self._summarised, self.overviews = wanted, {}
            work = Work(
                "Summarising", lambda: review.overview(project, files), self._show_overviews
            )
            self.state.jobs.start(SUMMARY, work)

    def show_surfaces(self) -> None:
        overlays, threshold = self._finished_overlays(), level(self.results.threshold)

        def start() -> Job[dict[str, Any]]:
            meshes = {}
            for number, (feature, overlay) in enumerate(overlays.items()):
                yield Progress(f"Meshing {feature}", number / len(overlays))
                meshes[feature] = review.surface(Converted(overlay, bool, lambda v: v >= threshold))
            return meshes

        def show(meshes: dict[str, Any]) -> None:
            if overlays != self.results.overlays:
                return
            if not any(meshes.values()):
                raise TomoloopError("Nothing passes the threshold and the size limit. Lower them.")
            self.scene.remove("surface")
            for name, mesh in meshes.items():
                if mesh:
                    colour = self.state.document.feature(name).colour
                    self.scene.show(
                        "surface", Surface, mesh, name, colormap=[colour] * 2, shading="smooth"
                    )
            self.scene.show_surfaces()

        self.state.start_task(Work("Meshing", start, show))

    def export(self, folder: Path) -> None:
        files = [path for found in self.results.all_files().values() for path in found.values()]
        if not files:
            raise TomoloopError("There are no results yet. Segment a tomogram under Predict.")
        job = review.export_masks(files, self.results.threshold, self.smallest, folder)
        said = f"Wrote {len(files)} masks to {folder}"
        self.state.start_task(Work("Exporting", lambda: job, lambda _: self.state.say(said)))

    def _show_overviews(self, overviews: dict[str, Overview]) -> None:
        self.overviews = overviews

    def _finished_overlays(self) -> dict[str, Overlay]:
        overlays = self.results.overlays
        if not overlays or any(overlay.result is None for overlay in overlays.values()):
            raise TomoloopError("This needs the whole tomogram. Segment it under Predict first.")
        return dict(overlays)

    def _filter(self) -> None:
        """Hide small objects. Finding them takes a pass over the volume, in the background."""
        overlays = {f: o for f, o in self.results.overlays.items() if o.result is not None}
        threshold, smallest = self.results.threshold, self.smallest
        wanted = (overlays, threshold, smallest) if smallest > 1 and overlays else None
        if wanted == self._filtered:
            return
        self._keep(overlays, {})
        if wanted and self.state.jobs[TASK]:
            return
        self._filtered = wanted

        def start() -> Job[dict[str, Voxels]]:
            masks: dict[str, Voxels] = {}
            for feature, overlay in overlays.items():
                assert overlay.result is not None
                masks[feature] = mask = _mask_on_disk(overlay.shape)
                yield from review.fill_mask(overlay.result, threshold, smallest, mask)
            return masks

        def show(masks: dict[str, Voxels]) -> None:
            self._keep(overlays, masks)
            self.state.select()

        if wanted:
            self.state.start_task(Work("Removing small objects", start, show))

    def _keep(self, overlays: dict[str, Overlay], masks: dict[str, Voxels]) -> None:
        for feature, overlay in overlays.items():
            if overlay.kept is not masks.get(feature):
                overlay.kept = masks.get(feature)
                self.scene.redraw("result", feature)
                self.scene.redraw("agreement")

    def _agreement(self, feature: str, overlay: Overlay) -> Computed | None:
        if overlay.result is None:
            return None
        project, entry = self.state.current()
        other: Voxels
        if len(self.runs) > 1 and (path := self.results.files(entry, self.rival).get(feature)):
            other = Converted(read_volume(path).data, np.uint8, self._passes)
        elif len(self.runs) == 1 and feature in entry.references:
            other = reference_mask(project, entry, feature)
        else:
            self.state.say(
                f"There is nothing to compare {feature} in {entry.name} with. Import reference "
                "labels under Data, or choose a second model that has segmented it.",
                warning=True,
            )
            return None

        def read(region: Region) -> NDArray[np.uint8]:
            theirs = other[region.index]
            codes = FALSE * self._passes(overlay.read(region)) + MISSED * (theirs == FEATURE)
            return np.where(theirs == IGNORE, 0, codes).astype(np.uint8)

        return Computed(entry.shape, np.uint8, read)

    def _passes(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        return values >= level(self.results.threshold)


def _mask_on_disk(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    try:
        with tempfile.TemporaryFile() as file:
            # Filling a mapped file that the disk has no room for would crash the viewer.
            file.writelines(bytes(slab.size) for slab in Region.of(shape).slabs())
            file.flush()
            return np.memmap(file, bool, "r+", shape=shape)
    except OSError as error:
        raise TomoloopError(
            f"No room for a mask in {tempfile.gettempdir()} ({error.strerror}). Free some space."
        ) from error
