"""The project's tomograms, and what can be brought in."""

from qtpy import QtWidgets as qt

from tomoloop.geometry import format_shape
from tomoloop.gui.dialogs import ask_files, confirm
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.import_dialogs import FlavourDialog, LabelsDialog
from tomoloop.gui.widgets import Table, Text, heading, row, show_value
from tomoloop.gui.workspace import Workspace
from tomoloop.io import volumes
from tomoloop.io.project.document import BoxKind, TomogramEntry
from tomoloop.io.training_sets import MAIN
from tomoloop.settings import ReadSettings

SMOOTHING_STEP = 0.25


class DataPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        # The importer is named only in actions, so that the panel opens without loading it.
        state = self.state
        self.folder = Text()
        self.table = Table(
            "Click a tomogram to show it. Page Up and Page Down step through them.",
            self.acting(lambda name: state.select(tomogram_name=name)),
        )
        self.details = Text()
        self.flavour = self.choice(
            "Which version of the tomogram to show. Training mixes all; prediction uses main.",
            lambda name: state.select(flavour=name),
        )
        self.apix = qt.QLineEdit(toolTip="The voxel size in Å. Clear it to use the header's.")
        self.apix.editingFinished.connect(lambda: state.act(self._set_voxel_size))
        self.invert = self.check(
            "Invert contrast",
            "For display, training and prediction. All tomograms should look alike.",
            lambda on: state.edit_tomogram(invert=on),
        )
        self.smoothing = self.slider(
            "Blur what you see, to paint on noisy slices. The network sees the original.",
            0,
            12,
            self._smooth,
        )
        self.layers = self.button(
            "Use open layers",
            "Take the 3D images that are open in napari.",
            lambda: workspace.importer.add_layers(),
        )
        self.relink = self.button(
            "Relink…",
            "Look for the missing files in a folder.",
            self.with_folder("Where are the files now?", lambda f: workspace.importer.relink(f)),
            main=True,
        )
        self.turn = self.button(
            "Turn about x",
            "It is thin along y: add a copy that is rotated by 90°.",
            lambda: workspace.importer.add_turned_copy(),
        )
        self.sample = self.button(
            "Try the sample",
            "A new project of two simulated tomograms.",
            lambda: workspace.importer.add_sample(),
        )
        self.for_all = self.button(
            "Set for all", "Also for every tomogram that has no voxel size.", self._set_all
        )
        remove = self.button(
            "Remove", "Take it and its results out of the project. Its file stays.", self._remove
        )
        bring_in = [
            self.button(
                "Labels…", "Label files or a Labels layer.", lambda: LabelsDialog(self).open()
            ),
            self.button(
                "Boxes…",
                "Centres from STAR, CSV or IMOD, as boxes like the Annotate page's.",
                self._import_boxes,
            ),
            self.button(
                "Flavour…",
                "Other versions: denoised, even, odd.",
                lambda: FlavourDialog(self).open(),
            ),
            self.button(
                "Training set…",
                "Train on it beside the annotations.",
                self.with_folder("Training set", lambda f: workspace.importer.add_set(f)),
            ),
        ]
        export = self.button(
            "Export training set…",
            "Extract the annotated boxes in easymode's layout, into an empty folder.",
            self.with_folder(
                "An empty folder for the set", lambda f: workspace.importer.export_set(f)
            ),
        )
        self.needing_tomogram = [
            self.flavour,
            self.apix,
            self.invert,
            self.smoothing,
            self.for_all,
            remove,
            export,
            *bring_in,
        ]
        self.lay_out(
            row(
                self.folder,
                self.button(
                    "Open or new…",
                    "Choose a project's folder, or an empty one for a new project.",
                    self.with_folder("A project, or an empty folder", state.open),
                ),
                stretch=[0],
            ),
            row(
                self.button(
                    "Add files…",
                    "MRC or TIFF tomograms. They are never changed.",
                    self._add_files,
                    main=True,
                ),
                self.button(
                    "Add folder…",
                    "Every tomogram in a folder, or one OME-Zarr.",
                    self.with_folder("Tomograms", lambda f: workspace.importer.open([f])),
                ),
                self.sample,
                self.layers,
            ),
            self.table,
            row(self.details, self.relink, self.turn, remove, stretch=[0]),
            row("Voxel size (Å)", self.apix, self.for_all, stretch=[1]),
            row("Flavour", self.flavour, self.invert, stretch=[1]),
            row("Smooth the view", self.smoothing, stretch=[1]),
            heading("Import"),
            row(*bring_in),
            export,
            grow=self.table,
        )

    def refresh(self) -> None:
        project, entry, scene = self.state.project, self.state.entry, self.workspace.scene
        self.folder.say(f"Project: {project.folder.name}" if project else "No project yet")
        results = self.workspace.results.all_files() if entry else {}
        rows = {e.name: self._row(e, bool(results[e.name])) for e in self.state.document.tomograms}
        self.table.fill(("Tomogram", "Å", "Boxes", "Paint", "Result"), rows, entry and entry.name)
        open_layers = bool(scene.other_layers())
        self.layers.setVisible(open_layers)
        self.sample.setVisible(not open_layers)
        self.relink.setVisible(bool(project and project.missing()))
        self.turn.setVisible(bool(scene.volume and scene.volume.thin_along_y))
        for widget in self.needing_tomogram:
            widget.setEnabled(entry is not None)
        self.details.say(self._details(entry) if entry else "")
        self.flavour.offer(
            {n: n for n in (MAIN, *(entry.flavours if entry else ()))}, self.state.flavour
        )
        header = entry and entry.header_voxel_size
        self.apix.setPlaceholderText(f"{header[2]:.4g} (header)" if header else "not set")
        show_value(self.apix, f"{entry.apix:g}" if entry and entry.apix else "")
        show_value(self.invert, bool(entry and entry.invert))
        show_value(self.smoothing, round(scene.smoothing / SMOOTHING_STEP))

    def _row(self, entry: TomogramEntry, segmented: bool) -> tuple[object, ...]:
        project, _ = self.state.current()
        size = f"{entry.voxel_size[2]:.4g}" if entry.voxel_size else "?"
        name = entry.name if project.resolve(entry.file).exists() else f"{entry.name} (missing)"
        done = project.paint(entry).is_painted, segmented
        return name, size, len(entry.boxes), *("✓" if present else "" for present in done)

    def _details(self, entry: TomogramEntry) -> str:
        sets = len(self.state.document.training_sets)
        extras = ["reference labels"] * bool(entry.references)
        extras += [f"{sets} imported sets"] * bool(sets)
        return ", ".join([f"{format_shape(entry.shape)} voxels", *extras])

    def _add_files(self) -> None:
        self.workspace.importer.open(ask_files(self, "Tomograms", volumes.SUFFIXES))

    def _set_voxel_size(self) -> None:
        if self.apix.isModified():
            self.apix.setModified(False)
            typed = {"override_header_apix": self.apix.text().strip().replace(",", ".") or None}
            self.state.edit_tomogram(apix=ReadSettings.parse(typed).override_header_apix)

    def _set_all(self) -> None:
        self._set_voxel_size()
        document, size = self.state.document, self.state.current()[1].voxel_size
        filled = (
            e if e.voxel_size or not size else e.but(apix=size[2]) for e in document.tomograms
        )
        self.state.update(document.but(tomograms=tuple(filled)))

    def _smooth(self, steps: int) -> None:
        self.workspace.scene.smoothing = steps * SMOOTHING_STEP
        self.state.select()

    def _remove(self) -> None:
        project, entry = self.state.current()
        annotated = entry.boxes or project.paint(entry).is_painted
        question = "This tomogram is annotated. Take it out of the project?"
        if annotated and not confirm(self, "Remove", question):
            return
        self.state.say(f"The annotations of {entry.name} are kept in {project.remove(entry)}")
        self.state.select()

    def _import_boxes(self) -> None:
        from tomoloop.io.centres import SUFFIXES

        boxes = self.workspace.boxes
        kind: BoxKind = "volume" if boxes.kind == "volume" else "slice"
        like = kind, boxes.features(), boxes.edge
        if files := ask_files(self, "Box centres", SUFFIXES):
            self.workspace.importer.add_boxes(files, like)
