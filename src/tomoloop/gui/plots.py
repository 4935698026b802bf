"""Training curves and precision-recall curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QCoreApplication, QEvent, QSize, Qt, Signal

from tomoloop.events import Epoch
from tomoloop.gui.widgets import GREY
from tomoloop.ops.metrics import THRESHOLDS, threshold_index
from tomoloop.tasks.segment.report import Score

BLUE, ORANGE, GREEN = "#3d9be9", "#e68a00", "#2fa37c"


def pen(colour: str, dashed: bool = False) -> Any:
    return pg.mkPen(colour, width=2, style=Qt.PenStyle.DotLine if dashed else Qt.PenStyle.SolidLine)


def _logarithmic_ticks(low: float, high: float, *_: object) -> list[tuple[None, Any]]:
    """At 1, 2 and 5. pyqtgraph labels every digit, and those overlap in a small plot."""
    digits = [1, 2, 5] if high - low < 3 else [1]
    decades = np.arange(np.floor(low), min(high, low + 50))
    return [(None, np.add.outer(decades, np.log10(digits)).ravel().tolist())]


def curve_of(epochs: Sequence[Epoch], side: str, metric: str, part: str | None = None) -> Any:
    """(epoch, value) points of one part's metric or, where there is none, of the overall one."""
    scores = [(epoch.number, getattr(epoch, side)) for epoch in epochs]
    points = [(n, s.get(f"{metric}_{part}", s.get(metric, np.nan))) for n, s in scores]
    return np.array([point for point in points if np.isfinite(point[1])]).reshape(-1, 2)


class Plot(pg.PlotWidget):
    def __init__(self, left: str, bottom: str = "", zoomable: bool = False) -> None:
        super().__init__(background=None, enableMenu=False)
        self.setMinimumHeight(90)
        self.setMouseEnabled(zoomable, zoomable)
        self.setToolTip("Scroll to zoom, drag to move, and double-click to see all." * zoomable)
        self.hideButtons()
        self.zoomed = False
        self.getViewBox().sigRangeChangedManually.connect(self._on_zoom)
        self.showGrid(x=True, y=True, alpha=0.15)
        for side, label in (("left", left), ("bottom", bottom)):
            axis = self.getAxis(side)
            axis.setPen(GREY)
            axis.setTextPen(GREY)
            axis.enableAutoSIPrefix(False)
            axis.setLabel(label or None)
        self.getAxis("left").setWidth(48)
        self.getAxis("left").logTickValues = _logarithmic_ticks
        self.getPlotItem().setContentsMargins(0, 2, 6, 5 if bottom else 0)

    def set_logarithmic(self, on: bool) -> None:
        self.getPlotItem().setLogMode(y=on)
        self.show_all()

    def show_all(self) -> None:
        self.zoomed = False
        self.getViewBox().enableAutoRange()

    def mouseDoubleClickEvent(self, event: Any) -> None:
        if self.zoomed:
            self.show_all()

    def _on_zoom(self) -> None:
        self.zoomed = True

    def sizeHint(self) -> QSize:
        """Without a hint, a plot takes half of the window."""
        return QSize(300, 110)


class MetricPlot(Plot):
    """One metric against the epoch: blue on training crops, and orange on validation."""

    def __init__(self, metric: str, bottom: str = "") -> None:
        super().__init__(metric, bottom, zoomable=True)
        self.quantity = metric
        self.curves = {
            side: self.plot(
                pen=pen(colour),
                symbol="o",
                symbolSize=4,
                symbolPen=None,
                symbolBrush=colour,
                antialias=True,
            )
            for side, colour in (("training", BLUE), ("validation", ORANGE))
        }
        self.show_epochs([])

    def show_epochs(self, epochs: Sequence[Epoch], feature: str | None = None) -> None:
        top = 1.0 if self.quantity not in ("loss", "agreement") or not epochs else 1e-3
        for side, curve in self.curves.items():
            curve.setData(points := curve_of(epochs, side, self.quantity, feature))
            top = max(top, points[:, 1].max(initial=0))
        self._all = {"xRange": (0, max(5, len(epochs))), "yRange": (0, top)}
        if not self.zoomed:
            self.show_all()
        # Left to the event loop, this would repaint the window once for each plot.
        self.scene().prepareForPaint()
        QCoreApplication.sendPostedEvents(self.scene(), QEvent.Type.MetaCall)

    def show_all(self) -> None:
        if self.getAxis("left").logMode:
            super().show_all()
        else:
            self.zoomed = False
            self.setRange(**self._all, padding=0.06)


class SpectrumPlot(Plot):
    COLOURS = (("raw", BLUE), ("denoised", ORANGE), ("removed", GREEN))

    def __init__(self, left: str, logarithmic: bool = False) -> None:
        super().__init__(f"log {left}" if logarithmic else left, "frequency")
        self.logarithmic = logarithmic
        self.addLegend(offset=(-1, 1), labelTextColor=GREY, colCount=3, verSpacing=-8)

    def show_curves(self, frequency: Any, curves: Mapping[str, Any], apix: float | None) -> None:
        self.getPlotItem().clear()
        self.getAxis("bottom").setLabel(f"frequency (1/{'nm' if apix else 'voxel'})")
        for name, colour in self.COLOURS:
            if name in curves:
                values = np.log10(curves[name] + 1e-30) if self.logarithmic else curves[name]
                x = frequency * (10 / apix if apix else 1)
                self.plot(x, values, name=name, pen=pen(colour), connect="finite", antialias=True)
        self.getViewBox().autoRange()
        low, high = self.getViewBox().viewRange()[1] if self.logarithmic else (0, 1)
        # Room for the legend.
        self.setYRange(low, high + 0.2 * (high - low), padding=0.03)


class TradeOffPlot(Plot):
    """Precision against recall: solid is plain, and dotted is with tolerance."""

    threshold_chosen = Signal(float)

    def __init__(self) -> None:
        super().__init__("precision", "recall")
        self.setRange(xRange=(0, 1), yRange=(0, 1), padding=0.03)
        self._points: list[Any] = []
        self.scene().sigMouseClicked.connect(self._on_click)

    def show_scores(self, scores: Mapping[str, Score], threshold: float) -> None:
        self.getPlotItem().clear()
        self._points, now = [], threshold_index(threshold)
        for score, colour in zip(scores.values(), (BLUE, ORANGE), strict=False):
            for curve, dashed in ((score.plain, False), (score.tolerant, True)):
                points = np.stack([curve.recall, curve.precision], axis=1)
                self._points.append(points)
                self.plot(points, pen=pen(colour, dashed), connect="finite", antialias=True)
                if np.isfinite(points[now]).all():
                    self.plot(points[now][None], symbol="o", symbolSize=9, symbolBrush=colour)

    def _on_click(self, event: Any) -> None:
        place = self.getViewBox().mapSceneToView(event.scenePos())
        distance = np.linalg.norm(
            np.reshape(self._points, (-1, 2)) - (place.x(), place.y()), axis=1
        )
        if np.isfinite(distance).any():
            self.threshold_chosen.emit(THRESHOLDS[np.nanargmin(distance) % len(THRESHOLDS)])
