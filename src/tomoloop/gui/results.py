"""The chosen model's predictions: making them, and showing them as overlays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray

from tomoloop.errors import TomoloopError
from tomoloop.events import Event, Job, Preview, Written
from tomoloop.geometry import Region
from tomoloop.gui.display import tint
from tomoloop.gui.jobs import Work
from tomoloop.gui.overlay import Overlay
from tomoloop.gui.scene import PLAIN_IMAGE, Scene
from tomoloop.gui.state import TASK, TRAINING, State
from tomoloop.io.models import ModelCard, find_weights, read_model
from tomoloop.io.project import edits, imports
from tomoloop.io.project.document import TomogramEntry
from tomoloop.io.segmentations import level, made_by
from tomoloop.io.volumes import read_volume
from tomoloop.settings import PredictSettings
from tomoloop.tasks.segment.review import CERTAIN
from tomoloop.tasks.steering import View

RESULT_LOOK = PLAIN_IMAGE | {"opacity": 0.55, "contrast_limits": (0, CERTAIN)}


class Results:
    def __init__(self, state: State, scene: Scene) -> None:
        self.state, self.scene = state, scene
        self.threshold = 0.5
        self.options: dict[str, Any] = {}
        self.overlays: dict[str, Overlay] = {}
        self.training: str | None = None
        """The run that is being trained, which may have no weights yet."""
        self._chosen: str | None = None
        self._replacing: set[str] = set()

    @property
    def runs(self) -> list[str]:
        runs = self.state.project.runs() if self.state.project else []
        return list(dict.fromkeys([*runs, *filter(None, [self.training])]))

    @property
    def run(self) -> str | None:
        runs = self.runs
        return self._chosen if self._chosen in runs else next(reversed(runs), None)

    def choose(self, run: str) -> None:
        self._chosen = run
        self.state.select()

    def model_folder(self) -> Path:
        project, _ = self.state.current()
        if self.run is None:
            raise TomoloopError("There is no model yet. Train one, or import one under Predict.")
        if self.run not in project.runs():
            raise TomoloopError("The model has not been saved yet. Try again in a few seconds.")
        return project.run_folder(self.run)

    def import_model(self, path: Path) -> None:
        project, name = self.state.current()[0], find_weights(path).stem
        self.adopt(*imports.add_model(project, name, *read_model(path)))

    def adopt(self, run: str, features: list[str]) -> None:
        self.state.feature_name = features[0]
        self.state.update(edits.with_features(self.state.document, features))
        self.choose(run)

    def files(self, entry: TomogramEntry, run: str | None = None) -> dict[str, Path]:
        """The results that the run's present weights made. Earlier ones are never shown."""
        return self.all_files(run, [entry])[entry.name]

    def all_files(
        self, run: str | None = None, entries: Sequence[TomogramEntry] | None = None
    ) -> dict[str, dict[str, Path]]:
        """By tomogram, then by feature."""
        project, run = self.state.project, run or self.run
        entries = self.state.document.tomograms if entries is None else entries
        if not (project and run in project.runs()):
            return {entry.name: {} for entry in entries}
        weights = find_weights(project.run_folder(str(run)))
        return {
            entry.name: {
                feature: path
                for feature, path in project.results(str(run), entry).items()
                if entry.name not in self._replacing and made_by(path, weights)
            }
            for entry in entries
        }

    def sync(self) -> None:
        entry = self.state.entry
        if entry is None or self.scene.volume is None:
            self.overlays = {}
            return
        self.scene.keep_only("result", self.state.document.feature_names)
        files = self.files(entry)
        versions = {feature: path.stat().st_mtime_ns for feature, path in files.items()}
        if self.scene.differs("results", (self.run, versions, entry.invert)):
            self.overlays = {f: Overlay(entry.shape, read_volume(p).data) for f, p in files.items()}
        self._show()

    def set_threshold(self, threshold: float) -> None:
        self.threshold = threshold
        self.state.select()

    def predicted(self, feature: str, region: Region) -> NDArray[np.bool_]:
        overlay = self.overlays.get(feature)
        if overlay is None or not overlay.covers(region):
            raise TomoloopError(
                f"Not all of this box has a prediction of {feature}. Segment the tomogram under "
                "Predict, or use a slice box where the overlay shows."
            )
        return np.asarray(overlay.read(region) >= level(self.threshold))

    def add_preview(self, event: Event) -> None:
        entry = self.state.entry
        if not (isinstance(event, Preview) and entry and entry.name == event.tomogram):
            return
        for feature, values in event.values.items():
            overlay = self.overlays.setdefault(feature, Overlay(entry.shape, None))
            overlay.add(event.start, values)
            self.scene.redraw("result", feature)
        self._show()

    def show_slice(self) -> None:
        """Predict the view, unless it is known, or training is about to show it."""
        seen, busy = self.scene.visible(), self.state.jobs[TRAINING] or self.state.jobs[TASK]
        if not (busy or any(overlay.covers(seen) for overlay in self.overlays.values())):
            self.predict_view()

    def predict_view(self) -> None:
        (project, entry), settings, run = self.state.current(), self._settings(), self.run
        view = View(entry.name, self.scene.visible())

        def start() -> Job[None]:
            from tomoloop.tasks.segment.predict import segment_view

            return segment_view(project, view, settings)

        def on_event(event: Event) -> None:
            if self.run == run:
                self.add_preview(event)

        self.state.start_task(Work("Segmenting the view", start, on_event=on_event))

    def predict(self, whole_project: bool = False) -> None:
        project, settings, run = self.state.current()[0], self._settings(), str(self.run)
        if run == self.training:
            raise TomoloopError("This model is still learning. Stop it first, or segment the view.")
        names = self.state.names(whole_project)

        def start() -> Job[Any]:
            from tomoloop.tasks.segment.predict import segment_project

            return segment_project(project, names, run, settings)

        def on_event(event: Event) -> None:
            if isinstance(event, Written):
                self._replacing.discard(event.name)
                self.state.say(f"{event.name} is {'already ' * event.skipped}segmented.")
                self.state.select()

        def on_end() -> None:
            self._replacing.clear()
            self.state.select()

        self.state.start_task(Work("Segmenting", start, on_event=on_event, on_end=on_end))
        # Let go of the old files, which Windows cannot replace while they are mapped.
        self._replacing = set(names)
        self.state.select()

    def knows(self, feature: str) -> bool:
        """Whether any model has learned a feature under this name, or is learning it."""
        return bool(self.training) or any(feature in self._features_of(run) for run in self.runs)

    def _features_of(self, run: str) -> list[str]:
        weights = find_weights(self.state.current()[0].run_folder(run))
        card = weights.with_suffix(".json")
        return (ModelCard.read(card) if card.exists() else read_model(weights)[0]).features

    def _settings(self) -> PredictSettings:
        folder = self.model_folder()
        self.state.update(
            edits.with_features(self.state.document, self._features_of(str(self.run)))
        )
        return PredictSettings.parse({**self.options, "model": folder})

    def _show(self) -> None:
        limits = (level(self.threshold) - 1, CERTAIN)
        for feature in self.state.document.features:
            overlay = self.overlays.get(feature.name)
            layer = self.scene.layer("result", feature.name)
            if layer is None and self.run is None:
                continue
            if self.scene.differs(f"data of {feature.name}", overlay) or layer is None:
                data = self.scene.blank() if overlay is None else overlay
                layer = self.scene.show("result", Image, data, feature.name, **RESULT_LOOK)
            if self.scene.differs(f"limits of {feature.name}", (layer, limits)):
                layer.contrast_limits = limits
            if layer.colormap.name != (colormap := tint(feature.colour)).name:
                layer.colormap = colormap
