"""Running a model over the view, the tomogram or the project."""

from functools import partial

from tomoloop.gui.denoising import GENERAL
from tomoloop.gui.dialogs import ask_files, ask_name
from tomoloop.gui.pages.base import Page
from tomoloop.gui.state import TASK
from tomoloop.gui.widgets import Table, Text, folded, heading, row
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import PredictSettings


class PredictPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        results = workspace.results
        self.model = self.model_choice()
        self.import_model = self.button(
            "Import…", "Copy a model into the project: ours, or easymode's .h5.", self._import
        )
        self.advanced = self.options_form(
            results, PredictSettings, ["tta", "tile", "overlap", "gpu"]
        )
        self.view = self.button(
            "Visible region", "Just what the canvas shows. Nothing is saved.", results.predict_view
        )
        self.tomogram = self.button(
            "This tomogram", "Save its result in the project.", results.predict, main=True
        )
        self.project = self.button(
            "Whole project",
            "Every tomogram. Finished ones are skipped.",
            lambda: results.predict(True),
        )
        self.summary = Text()
        library = workspace.library
        self.listed: str | None = None
        self.table = Table(
            "easymode's published models, and your own.",
            self.acting(partial(setattr, self, "listed")),
        )
        self.use = self.button(
            "Use",
            "Download it if need be, and add it to the project.",
            lambda: library.use(str(self.listed)),
        )
        self.keep = self.button(
            "Keep mine…", "Save the chosen model in the library, by name.", self._keep
        )
        self.lay_out(
            row("Model", self.model, self.import_model, stretch=[1]),
            heading("Segment"),
            row(self.view, self.tomogram, self.project),
            folded("Advanced", self.advanced),
            self.summary,
            heading("Library: easymode's models, and your own"),
            self.table,
            row(
                self.button(
                    "List models", "Fetch the list. Offline, it shows the cache.", library.update
                ),
                self.use,
                self.keep,
            ),
            grow=self.table,
        )

    def refresh(self) -> None:
        results = self.workspace.results
        project = self.state.project
        entries = self.state.document.tomograms
        self.offer_models(self.model)
        self.import_model.setEnabled(bool(entries))
        for button in (self.view, self.tomogram, self.project):
            button.setEnabled(bool(entries and results.run) and not self.state.jobs[TASK])
        listed = self.workspace.library.entries
        rows = {
            name: (name, entry.version, entry.status)
            for name, entry in sorted(listed.items())
            if name not in GENERAL
        }
        self.table.fill(("Model", "Version", "Status"), rows, self.listed)
        self.use.setEnabled(bool(entries) and self.listed in listed)
        self.keep.setEnabled(results.run is not None)
        self.summary.say("Train a model, import one, or use one from the library.")
        if project and results.run:
            done = sum(map(bool, results.all_files().values()))
            where = project.results_folder(results.run)
            self.summary.say(f"{done} of {len(entries)} tomograms are segmented, in {where}")

    def _import(self) -> None:
        for file in ask_files(self, "A model", [".safetensors", ".h5"]):
            self.workspace.results.import_model(file)

    def _keep(self) -> None:
        if name := ask_name(self, "Library", self.state.feature.name if self.state.feature else ""):
            self.workspace.library.keep(name)
