"""Running a model over the view, the tomogram or the project."""

from tomoloop.gui.forms import Form
from tomoloop.gui.pages.base import Page
from tomoloop.gui.state import TASK
from tomoloop.gui.widgets import Text, ask_files, folded, heading, row
from tomoloop.gui.workspace import Workspace
from tomoloop.settings import PredictSettings


class PredictPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        results = workspace.results
        self.model = self.model_choice()
        self.import_model = self.button(
            "Import…", "Copy a .safetensors model into the project.", self._import
        )
        self.advanced = Form(PredictSettings, ["tta", "tile", "gpu"])
        self.advanced.set_values(results.options)
        self.advanced.edited.connect(self._store_options)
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
        self.lay_out(
            row("Model", self.model, self.import_model, stretch=[1]),
            heading("Segment"),
            row(self.view, self.tomogram, self.project),
            folded("Advanced", self.advanced),
            self.summary,
        )

    def refresh(self) -> None:
        results, project, entries = (
            self.workspace.results,
            self.state.project,
            self.state.document.tomograms,
        )
        self.offer_models(self.model)
        self.import_model.setEnabled(bool(entries))
        for button in (self.view, self.tomogram, self.project):
            button.setEnabled(bool(entries and results.run) and not self.state.jobs[TASK])
        self.summary.say("Train a model, or import one.")
        if project and results.run:
            done = sum(bool(results.files(entry)) for entry in entries)
            where = project.results_folder(results.run)
            self.summary.say(f"{done} of {len(entries)} tomograms are segmented, in {where}")

    def _store_options(self) -> None:
        self.workspace.results.options = self.advanced.values()

    def _import(self) -> None:
        for file in ask_files(self, "A model", [".safetensors"]):
            self.workspace.results.import_model(file)
