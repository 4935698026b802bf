"""Training a denoiser, and reviewing what it does."""

from functools import partial
from typing import Any

from qtpy import QtWidgets as qt

from tomoloop.gui.comparison import PLANES
from tomoloop.gui.denoising import GENERAL
from tomoloop.gui.dialogs import ask_files
from tomoloop.gui.forms import Form
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.import_dialogs import HalvesDialog
from tomoloop.gui.pages.training import TrainingPage
from tomoloop.gui.plots import MetricPlot, SpectrumPlot
from tomoloop.gui.state import TASK
from tomoloop.gui.widgets import Text, folded, row, show_value, stack
from tomoloop.gui.workspace import Workspace
from tomoloop.io.project.halves import HALVES, has_halves
from tomoloop.settings import DenoiserSettings, DenoiseSettings, DistillSettings, ReadSettings

METHODS = {
    "Noise2Noise": "n2n",
    "DeepDeWedge: fills the wedge": "ddw",
    "IsoNet2: fills the wedge": "iso",
}
BANDS = ("coarse", "medium", "fine", "finest", "wedge")
ELSEWHERE = {"tilt_range", "method", "data", "even", "odd", *ReadSettings.model_fields}


class DenoisePage(qt.QTabWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.learn, self.review = LearnPage(workspace), ComparePage(workspace)
        self.addTab(self.learn, "Train a denoiser")
        self.addTab(self.review, "Apply and compare")

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.workspace.comparison.activate(True)

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        if not (self.workspace.closed or event.spontaneous()):
            self.workspace.comparison.activate(False)


class LearnPage(TrainingPage):
    def __init__(self, workspace: Workspace) -> None:
        plots = [MetricPlot("loss"), MetricPlot("agreement", "epoch")]
        super().__init__(workspace, workspace.denoising, DenoiserSettings, ELSEWHERE, plots)
        self.halves = Text()
        add = self.button(
            "Add halves…", "Even and odd ones pair by name.", lambda: HalvesDialog(self).open()
        )
        self.method = self.choice("What to learn.", lambda method: None)
        self.tilts = Form(DenoiserSettings, ["tilt_range"], {"tilt_range": "estimated"})
        self.forms.append(self.tilts)
        self.budget.setMaximumWidth(130)
        self.shown.offer({"all bands": None} | {band: band for band in BANDS}, None)
        self.shown.show()
        self.lay_out(
            row(self.halves, add, stretch=[0]),
            row("Method", self.method, stretch=[1]),
            row(self.budget, self.tilts, stretch=[1]),
            self.workbench,
            self.controls,
            self.curves,
            grow=self.curves,
        )

    def refresh(self) -> None:
        entries = self.state.document.tomograms
        self.halves.say(f"{sum(map(has_halves, entries))} of {len(entries)} tomograms have halves.")
        teachers = sorted({name for entry in entries for name in entry.flavours} - set(HALVES))
        options = METHODS | {f"Distil the flavour {name}": f"distilled {name}" for name in teachers}
        self.method.offer(options, self.method.currentData())
        self.tilts.setEnabled(self.method.currentData() in ("ddw", "iso"))
        super().refresh()

    def settings(self) -> DenoiserSettings | DistillSettings:
        method, _, teacher = self.method.currentData().partition(" ")
        return self.workspace.denoising.training_settings(self.options(), method, teacher or None)

    def show_settings(self, values: dict[str, Any]) -> None:
        super().show_settings(values)
        self.method.setCurrentIndex(self.method.findData(values.get("method", "n2n")))


class ComparePage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        denoising, comparison = workspace.denoising, workspace.comparison
        self.model = self.choice("Yours, or one of easymode's general ones.", denoising.choose)
        names = ["tta", "iter", "batch", "defocus", "table", "gpu"]
        self.advanced = self.options_form(denoising, DenoiseSettings, names)
        self.tomogram = self.button(
            "This tomogram", "The result becomes a flavour.", denoising.denoise, main=True
        )
        self.project = self.button(
            "Whole project", "Finished ones are skipped.", lambda: denoising.denoise(True)
        )
        self.paint = self.button(
            "Paint on it",
            "Show this flavour on the other pages.",
            lambda: self.state.select(flavour=denoising.model),
        )
        self.wipe = self.slider(
            "Raw is to the left.", 0, 100, lambda at: comparison.set_wipe(at / 100)
        )
        self.residual = self.check(
            "Removed", "Show raw less denoised. It should look like noise.", comparison.set_residual
        )
        planes = [
            self.button(plane, f"Look at {plane} slices.", partial(comparison.show_plane, plane))
            for plane in PLANES
        ]
        self.summary = Text()
        self.power = SpectrumPlot("power", logarithmic=True)
        self.correlation = SpectrumPlot("FSC with odd")
        plots = stack(self.power, self.correlation, spacing=0)
        self.lay_out(
            row(
                "Model",
                self.model,
                self.button("Import…", "Copy a denoiser into the project.", self._import),
                stretch=[1],
            ),
            row(self.tomogram, self.project, self.paint),
            folded("Advanced", self.advanced),
            row("Wipe", self.wipe, self.residual, *planes, stretch=[1]),
            self.summary,
            plots,
            grow=plots,
        )
        self._plotted: object = self

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.workspace.comparison.wants_spectra = True
        self.state.select()

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        self.workspace.comparison.wants_spectra = False

    def refresh(self) -> None:
        denoising, comparison, entry = (
            self.workspace.denoising,
            self.workspace.comparison,
            self.state.entry,
        )
        general = {f"easymode's general {method}": name for name, method in GENERAL.items()}
        self.model.offer({name: name for name in denoising.own} | general, denoising.model)
        for button in (self.tomogram, self.project):
            button.setEnabled(entry is not None and not self.state.jobs[TASK])
        self.paint.setEnabled(
            bool(
                entry
                and denoising.model in entry.flavours
                and self.state.flavour != denoising.model
            )
        )
        show_value(self.wipe, round(100 * comparison.wipe))
        show_value(self.residual, comparison.residual)
        if (found := comparison.assessment) is self._plotted:
            return
        self._plotted, apix = found, entry.voxel_size[2] if entry and entry.voxel_size else None
        frequency = found.frequency if found else None
        self.power.show_curves(frequency, found.power if found else {}, apix)
        self.correlation.show_curves(frequency, found.correlation if found else {}, apix)
        lines = []
        if found and found.tilt_range:
            lines.append(
                "The spectrum shows tilts from {:.0f}° to {:.0f}°.".format(*found.tilt_range)
            )
        if found and not found.correlation:
            lines.append("The FSC needs halves.")
        self.summary.say(" ".join([*lines, "A filled wedge can hold invented features."]))

    def _import(self) -> None:
        for file in ask_files(self, "A denoiser", [".safetensors", ".h5"]):
            self.workspace.denoising.import_model(file)
