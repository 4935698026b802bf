"""A denoised tomogram beside the raw one: the wipe in the viewer, and their spectra."""

from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray

from tomoloop.events import Event, Job, Preview
from tomoloop.geometry import Region
from tomoloop.gui.denoising import Denoising
from tomoloop.gui.display import contrast_limits, limits_of
from tomoloop.gui.jobs import Work
from tomoloop.gui.overlay import Overlay
from tomoloop.gui.scene import PLAIN_IMAGE, Scene
from tomoloop.gui.state import SPECTRA, State
from tomoloop.io.arrays import Computed, Voxels
from tomoloop.io.project.halves import denoised_from

if TYPE_CHECKING:
    from tomoloop.tasks.denoise.review import Assessment

PLANES = {"xy": (0, 1, 2), "xz": (1, 0, 2), "yz": (2, 0, 1)}


class Comparison:
    """Left of the wipe is the raw tomogram. Each side has the contrast that suits it."""

    def __init__(self, state: State, scene: Scene, denoising: Denoising) -> None:
        self.state, self.scene, self.denoising = state, scene, denoising
        self.active = self.wants_spectra = self.residual = False
        self.wipe = 0.5
        self.assessment: Assessment | None = None
        self._raw: Voxels | None = None
        self._result: Overlay | None = None
        self._raw_limits = self._limits = (0.0, 1.0)
        self._assessed: object = None
        denoising.listeners.append(self._add_preview)
        denoising.followers.append(self._follow_view)

    def activate(self, active: bool) -> None:
        """It would hide the tomogram that is painted on, so it shows only while its page does."""
        if not active and self.active and self.scene.layer("denoised") is not None:
            self.show_plane("xy")
        self.active = active
        self.state.select()

    def show_plane(self, plane: str) -> None:
        dims = self.scene.viewer.dims
        order = (*range(dims.ndim - 3), *(dims.ndim - 3 + axis for axis in PLANES[plane]))
        if dims.order != order:
            dims.order = order
            self.scene.viewer.reset_view()
        self.redraw()

    def set_wipe(self, share: float) -> None:
        self.wipe = share
        self.redraw()

    def set_residual(self, residual: bool) -> None:
        self.residual = residual
        self.redraw()

    def sync(self) -> None:
        project, entry, model = self.state.project, self.state.entry, self.denoising.model
        if not (project and entry and self.scene.volume):
            return
        flavour = model if model in entry.flavours else None
        shown = self.active and bool(flavour or model == self.denoising.training)
        if self.active:
            file = project.resolve(entry.flavours[model]) if flavour else None
            version = (
                project,
                entry.name,
                tuple(entry.flavours),
                model,
                file and file.exists() and file.stat().st_mtime_ns,
            )
            if shown and (
                self.scene.differs("denoised", version) or self.scene.layer("denoised") is None
            ):
                self._show(flavour)
            if self.wants_spectra and self._assessed != version and not self.state.jobs[SPECTRA]:
                self._assessed = version
                self._assess(flavour)
        if (layer := self.scene.layer("denoised")) is not None and layer.visible != shown:
            layer.visible = shown

    def redraw(self) -> None:
        if (layer := self.scene.layer("denoised")) is not None:
            layer.contrast_limits_range = layer.contrast_limits = self._shown_limits
            self.scene.redraw("denoised")

    @property
    def _shown_limits(self) -> tuple[float, float]:
        half = (self._raw_limits[1] - self._raw_limits[0]) / 2
        return (-half, half) if self.residual else self._limits

    def _show(self, flavour: str | None) -> None:
        project, entry = self.state.current()
        raw = denoised_from(project, entry, flavour)
        result = project.volume(entry, flavour).data if flavour else None
        self._raw, self._result = raw, Overlay(entry.shape, result, np.float32, np.nan)
        self._raw_limits = contrast_limits(raw)
        self._limits = self._raw_limits if result is None else contrast_limits(result)
        data = Computed(entry.shape, np.float32, self._read)
        layer = self.scene.show(
            "denoised", Image, data, contrast_limits=self._limits, **PLAIN_IMAGE
        )
        layer.colormap = "gray_r" if entry.invert else "gray"
        self.redraw()

    def _read(self, region: Region) -> NDArray[np.float32]:
        assert self._raw is not None
        assert self._result is not None
        raw, result = np.asarray(self._raw[region.index], np.float32), self._result.read(region)
        dims, (low, high) = self.scene.viewer.dims, self._shown_limits
        axis = dims.order[-1] - (dims.ndim - 3)
        along = np.arange(region.start[axis], region.stop[axis]).reshape(-1, *[1] * (2 - axis))
        edge = round(self.wipe * (self._raw.shape[axis] + 1)) - 1
        gain = (high - low) / (self._raw_limits[1] - self._raw_limits[0])
        values = np.where(
            (along < edge) | np.isnan(result),
            low + (raw - self._raw_limits[0]) * gain,
            raw - result if self.residual else result,
        )
        return np.where(along == edge, high, values).astype(np.float32)

    def _follow_view(self) -> None:
        denoising = self.denoising
        view = self.scene.view() if self.active and denoising.model == denoising.training else None
        denoising.look_at(view, [] if self._result is None else [self._result])

    def _add_preview(self, event: Event) -> None:
        entry, current = self.state.entry, self.denoising.model == self.denoising.training
        if not (isinstance(event, Preview) and entry and entry.name == event.tomogram):
            return
        if current and self._result is not None:
            self._result.add(event.start, event.values["denoised"])
            self._limits = limits_of(event.values["denoised"])
            self.redraw()

    def _assess(self, flavour: str | None) -> None:
        (project, entry), self.assessment = self.state.current(), None
        settings = self.denoising.settings() if flavour else None

        def start() -> Job[Any]:
            from tomoloop.tasks.denoise.review import assess

            return assess(project, entry, flavour, settings)

        def done(assessment: "Assessment") -> None:
            self.assessment = assessment
            self.state.select()

        self.state.jobs.start(SPECTRA, Work("Measuring spectra", start, done))
