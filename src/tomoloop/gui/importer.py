"""Bringing files and open layers into the project."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from tomoloop.errors import USER_ERRORS, TomoloopError
from tomoloop.events import Failed, Job, Notice, Progress
from tomoloop.gui.contributions import CLASSES, VOLUME, layer_volume
from tomoloop.gui.jobs import Work
from tomoloop.gui.layers import remove_layer
from tomoloop.gui.scene import Scene
from tomoloop.gui.state import State
from tomoloop.io.project import edits, imports
from tomoloop.io.project.document import BoxKind
from tomoloop.io.project.folder import Project, default_folder, is_project
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, find_volumes, name_of, read_volume, write_volume
from tomoloop.settings import ExtractSettings, LabelSettings
from tomoloop.tasks.sample import create_sample_project


class Importer:
    def __init__(self, state: State, scene: Scene) -> None:
        self.state, self.scene = state, scene

    def open(self, paths: Sequence[Path]) -> None:
        """A project, or tomograms and folders of them."""
        if len(paths) == 1 and is_project(paths[0]):
            self.state.open(paths[0])
        elif paths:
            self.add_tomograms(find_volumes(paths))

    def add_tomograms(
        self, sources: Sequence[Source], then: Callable[[set[str]], object] = lambda added: None
    ) -> None:
        """Volumes that have no file are saved into the project. `then` is told which got in."""
        project = self.state.open_near(sources[0])

        def add(volumes: list[Volume]) -> None:
            document, added = project.document, set()
            for volume in volumes:
                try:
                    document = edits.with_tomogram(project, document, volume)
                    added.add(volume.name)
                except TomoloopError as error:
                    self.state.report(error)
            if volumes:
                self.state.tomogram_name = volumes[0].name
            self.state.update(document)
            then(added)

        self.state.start_task(Work("Adding tomograms", lambda: _open_all(project, sources), add))

    def add_sample(self) -> None:
        folder = default_folder(Path("simulated.mrc"))
        job = create_sample_project(folder, labelled=False)
        self.state.start_task(Work("Simulating tomograms", lambda: job, self.state.open))

    def add_turned_copy(self) -> None:
        project, entry = self.state.current()
        turned = project.volume(entry).turned_about_x()
        self.add_tomograms([replace(turned, name=f"{entry.name}_rotx", path=None)])

    def add_layers(self) -> None:
        """Images become tomograms. Labels on one's grid follow it; the sample's are imported."""
        layers = self.scene.other_layers()
        images = [layer for layer in layers if isinstance(layer, Image)]
        if not images:
            raise TomoloopError("No 3D image is open. For a Labels layer, use “Labels…”.")

        def finish(added: set[str]) -> None:
            for image, source in zip(images, sources, strict=True):
                if name_of(source) in added and image in self.scene.viewer.layers:
                    remove_layer(self.scene.viewer, image)
                    self._follow(image, layers)
            self.scene.viewer.reset_view()

        sources = [_source_of(image) for image in images]
        self.add_tomograms(sources, finish)

    def _follow(self, image: Any, layers: Sequence[Any]) -> None:
        """Keep labels on the voxels that they covered, now that the image lies elsewhere."""
        shown, corners = self.scene.layer("tomogram"), np.array([(0, 0, 0), image.data.shape])
        for labels in layers:
            if (
                shown is None
                or not isinstance(labels, Labels)
                or labels.data.shape != shown.data.shape
            ):
                continue
            if all(np.allclose(labels.data_to_world(c), image.data_to_world(c)) for c in corners):
                labels.scale, labels.translate, labels.units = shown.scale, (0, 0, 0), shown.units
                if classes := labels.metadata.get(CLASSES):
                    self.import_layer(labels, {"classes": classes}, "annotation")

    def import_layer(self, layer: Any, options: dict[str, Any], use: str) -> None:
        corners = (0, 0, 0), layer.data.shape
        placed = [layer.data_to_world(corner) for corner in corners]
        wanted = [self.scene.to_world(corner) for corner in corners]
        if not (np.allclose(placed, corners) or np.allclose(placed, wanted, rtol=0.01)):
            raise TomoloopError(
                f"{layer.name} does not lie on the tomogram's voxels. Reset its transform."
            )
        volume = Volume(layer.data, name=self.state.current()[1].name)
        self.import_labels([volume], options, use)
        layer.visible = False

    def import_labels(self, files: Sequence[Source], options: dict[str, Any], use: str) -> None:
        """`use` is annotation (all of it is vouched for), paint (none is) or reference."""
        project, entry = self.state.current()
        settings = LabelSettings.parse({**options, "labels": list(files)})
        if use == "reference" and any(isinstance(file, Volume) for file in files):
            raise TomoloopError("A reference must be a file. Save the layer, and import that.")

        def checked(found: list[imports.Found]) -> None:
            self.state.update(edits.with_features(project.document, settings.features))
            if use == "reference":
                self.state.update(imports.with_references(project, found))
                self.state.say(f"Added reference labels for {', '.join(settings.features)}.")
                return
            job = imports.paint_labels(project, found)
            redraw = partial(self.scene.redraw, "annotations")
            self.state.start_task(
                Work("Importing", lambda: job, lambda _: painted(found), on_end=redraw)
            )

        def painted(found: list[imports.Found]) -> None:
            if use == "annotation":
                self.state.update(imports.with_whole_volume_boxes(project.document, found))
            self.state.say(f"Imported the labels of {', '.join(settings.features)}.")

        self.state.start_task(
            Work("Reading labels", lambda: imports.find_labels(project, settings, entry), checked)
        )

    def add_boxes(self, files: Sequence[Path], like: tuple[BoxKind, Sequence[str], int]) -> None:
        project, entry = self.state.current()
        self.state.update(edits.with_box_lists(project, files, entry, like))
        self.state.say(f"Added {like[0]} boxes. Paint all of {', '.join(like[1])} in each.")

    def add_flavour(self, name: str, files: Sequence[Path]) -> None:
        project, entry = self.state.current()
        document = edits.with_flavour(project, name, files, entry)
        self.state.flavour = name
        self.state.update(document)

    def add_set(self, folder: Path) -> None:
        self.state.update(edits.with_training_sets(self.state.current()[0], [folder]))

    def relink(self, folder: Path) -> None:
        project, _ = self.state.current()
        self.state.update(edits.relinked(project, folder))
        if missing := [Path(link.relative).name for link in project.missing()]:
            self.state.say(f"Not found, or found twice: {', '.join(missing)}", warning=True)

    def export_set(self, folder: Path) -> None:
        project, _ = self.state.current()
        settings = ExtractSettings(project=project.folder, output=folder)

        def start() -> Job[Path]:
            from tomoloop.tasks.segment.extract import extract_project

            return extract_project(project, settings)

        self.state.start_task(Work("Extracting", start))


def _source_of(layer: Any) -> Source:
    original = layer.metadata.get(VOLUME)
    if original and original.path and layer.data is original.data:
        return Path(original.path)
    return layer_volume(*layer.as_layer_data_tuple()[:2])


def _open_all(project: Project, sources: Sequence[Source]) -> Job[list[Volume]]:
    volumes = []
    for number, source in enumerate(sources):
        yield Progress("Adding tomograms", number / len(sources))
        try:
            path = (
                source
                if isinstance(source, Path)
                else project.folder / "tomograms" / f"{source.name}.mrc"
            )
            if isinstance(source, Volume):
                if path.exists():
                    raise TomoloopError(f"The project already has {path}. Rename the layer.")
                write_volume(path, source)
            volumes.append(read_volume(path))
        except USER_ERRORS as error:
            yield Failed(name_of(source), str(error))
            continue
        if volumes[-1].thin_along_y:
            yield Notice(
                f"{path.name} is thin along y. If y and z are exchanged, use --rotate-x.", True
            )
    return volumes
