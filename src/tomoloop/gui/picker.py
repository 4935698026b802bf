"""Picks as a Points layer that follows the threshold until it is edited."""

from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QTimer
from scipy.spatial import KDTree

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Written
from tomoloop.gui.display import POINT_LOOK, show_nearby_points
from tomoloop.gui.jobs import Work
from tomoloop.gui.results import Results
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import TASK, State
from tomoloop.io.outputs import refuse_existing
from tomoloop.io.picks import Picks, picks_path, write_picks
from tomoloop.io.project import edited_picks
from tomoloop.io.volumes import read_volume
from tomoloop.settings import ExportSettings, FindSettings
from tomoloop.tasks.pick import describe, find

SETTLE_MS = 300
TANGENT = ["tangent_z", "tangent_y", "tangent_x"]


class Picker:
    def __init__(self, state: State, scene: Scene, results: Results) -> None:
        self.state, self.scene, self.results = state, scene, results
        self.active = False
        self.options: dict[str, Any] = {}
        self.summary = ""
        self._file: Path | None = None
        """Where edits to the points on show are saved."""
        self._wanted: object = None
        self._timer = QTimer(state, singleShot=True, interval=SETTLE_MS)
        self._timer.timeout.connect(lambda: state.attempt(self._find))

    @property
    def edited(self) -> bool:
        return bool(self._file and self._file.exists())

    def change(self, **options: Any) -> None:
        vars(self).update(options)
        self.state.select()

    def discard_edits(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)
        self.change(_wanted=None)

    def sync(self) -> None:
        project, entry, feature = self.state.project, self.state.entry, self.state.feature
        if not (self.active and project and entry and feature and self.scene.volume):
            self.scene.remove("picks")
            self._file, self._wanted, self.summary = None, None, ""
            return
        file = edited_picks.path(project, entry, feature.name)
        source = self.results.files(entry).get(feature.name)
        wanted = (
            file,
            entry.voxel_size,
            None if file.exists() else (source, self.results.threshold, self.options),
        )
        if wanted == self._wanted and self.scene.layer("picks") is not None:
            return
        self._wanted = wanted
        # Until the new picks are in, the old ones must not be taken for them, or edited.
        self._show(edited_picks.read(file) if file.exists() else Picks(np.empty((0, 3))), file)
        if source and not file.exists():
            self.summary = "Picking…"
            self._timer.start()

    def export(self, folder: Path, options: dict[str, Any]) -> None:
        """For every tomogram with a result: its edited picks, or else fresh ones."""
        project, _ = self.state.current()
        feature = str(self.state.feature and self.state.feature.name)
        settings, finding = ExportSettings.parse(options), self._settings()
        sources = {n: f[feature] for n, f in self.results.all_files().items() if feature in f}
        targets = {
            name: picks_path(folder, path.stem, settings.format) for name, path in sources.items()
        }
        if not sources:
            raise TomoloopError(f"There is no result for {feature} yet. Segment it under Predict.")
        refuse_existing(targets.values())

        def start() -> Job[None]:
            for name, source in sources.items():
                volume = read_volume(source)
                file = edited_picks.path(project, project.document.tomogram(name), feature)
                picks = (
                    edited_picks.read(file) if file.exists() else (yield from find(volume, finding))
                )
                write_picks(targets[name], picks, volume, settings)
                yield Written(name, (targets[name],))

        said = f"Wrote the picks of {len(targets)} tomograms to {folder}"
        self.state.start_task(Work("Exporting picks", start, lambda _: self.state.say(said)))

    def _settings(self) -> FindSettings:
        return FindSettings.parse({**self.options, "threshold": self.results.threshold})

    def _find(self) -> None:
        entry, feature, wanted, file = (
            self.state.entry,
            self.state.feature,
            self._wanted,
            self._file,
        )
        if not (entry and feature and file) or self.edited:
            return
        if self.state.jobs[TASK]:
            self._timer.start()
            return
        self.summary = ""
        source, settings = self.results.files(entry).get(feature.name), self._settings()

        def show(picks: Picks) -> None:
            if wanted == self._wanted and not self.edited:
                self._show(picks, file)

        if source:
            self.state.start_task(
                Work("Picking", lambda: find(read_volume(source), settings), show)
            )

    def _show(self, picks: Picks, file: Path) -> None:
        self._file = None
        new = self.scene.layer("picks") is None
        layer = self.scene.show("picks", Points, picks.points, **POINT_LOOK)
        layer.selected_data = set()
        count = len(picks.points)
        tangents = np.zeros((count, 3)) if picks.tangents is None else picks.tangents
        filaments = np.zeros(count, int) if picks.filaments is None else picks.filaments
        layer.features = {"filament": filaments, **dict(zip(TANGENT, tangents.T, strict=True))}
        layer.feature_defaults = dict.fromkeys(layer.features, 0)
        if new:
            layer.events.data.connect(self._on_edit)
            self.scene.viewer.layers.selection.active = layer
        show_nearby_points(self.scene.viewer, layer)
        self._file, self.summary = file, describe(picks)

    def _on_edit(self, event: Any) -> None:
        if self._file and event.action in ("added", "removed", "changed"):
            picks = _picks_of(event.source)
            self.summary = describe(picks)
            self.state.act(edited_picks.write, self._file, picks)


def _picks_of(layer: Any) -> Picks:
    """A point that was added beside a filament joins it, next to its nearest pick."""
    points, filaments = np.asarray(layer.data, float), layer.features["filament"].to_numpy(int)
    if not (known := np.flatnonzero(filaments)).size:
        return Picks(points)
    nearest = known[KDTree(points[known]).query(points)[1]]
    tangents = layer.features[TANGENT].to_numpy(float)[nearest]
    ahead = ((points - points[nearest]) * tangents).sum(1)
    order = np.lexsort((ahead, nearest, filaments[nearest]))
    return Picks(points[order], filaments[nearest][order], tangents[order])
