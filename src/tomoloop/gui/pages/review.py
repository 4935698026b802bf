"""Thresholds, agreement, curves and the gallery."""

from qtpy import QtWidgets as qt
from qtpy.QtCore import QSize, Qt

from tomoloop.gui.gallery import gallery_icons, gallery_rows
from tomoloop.gui.pages.base import Page
from tomoloop.gui.pages.picks import PicksPage
from tomoloop.gui.plots import BLUE, ORANGE, TradeOffPlot
from tomoloop.gui.review import AGREEMENT_COLOURS, FALSE, HIT, MISSED
from tomoloop.gui.widgets import Table, Text, row, show_value, stack
from tomoloop.gui.workspace import Workspace
from tomoloop.ops.metrics import LEVELS, threshold_index
from tomoloop.tasks.segment.review import TOLERANCE

ICON = 48


class ReviewPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        state, review, results = self.state, workspace.review, workspace.results
        self.model = self.model_choice()
        self.rival = self.choice(
            "What to compare with: the reference labels, or another model.",
            lambda run: review.change(rival=run),
        )
        self.feature = self.choice(
            "The feature to compare and score.", lambda name: state.select(feature_name=name)
        )
        self.threshold = self.slider(
            "Show voxels with at least this probability.",
            1,
            LEVELS - 1,
            lambda n: results.set_threshold(n / LEVELS),
        )
        self.threshold_text = qt.QLabel()
        self.smallest = self.spin(
            "Hide objects of fewer voxels than this.", 0, 10**7, lambda n: review.change(smallest=n)
        )
        self.smallest.setSingleStep(100)
        self.agreement = self.check(
            "Agreement",
            "Colour the feature by where the two agree.",
            lambda on: review.change(show_agreement=on),
        )
        self.legend = {code: Text(style=f"color: {c};") for code, c in AGREEMENT_COLOURS.items()}
        self.plot = TradeOffPlot()
        self.plot.setToolTip(
            f"Solid: plain. Dotted: within {TOLERANCE} voxels. Click to set the threshold."
        )
        self.plot.threshold_chosen.connect(self.acting(results.set_threshold))
        self.scores = [Text(style=f"color: {colour};") for colour in (BLUE, ORANGE)]
        self.gallery = Table(
            "Click a heading to sort, and a line to show that tomogram.",
            self.acting(lambda name: state.select(tomogram_name=name)),
        )
        self.gallery.setSortingEnabled(True)
        self.gallery.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.gallery.setIconSize(QSize(ICON, ICON))
        self.gallery.verticalHeader().setDefaultSectionSize(ICON + 4)
        curves = stack(*self.scores, self.plot)
        curves.layout().setContentsMargins(2, 4, 2, 0)
        curves.layout().setStretchFactor(self.plot, 1)
        self.tabs = qt.QTabWidget()
        self.tabs.addTab(self.gallery, "Gallery")
        self.tabs.addTab(curves, "Precision and recall")
        self.picks = PicksPage(workspace)
        self.tabs.addTab(self.picks, "Picks")
        self.lay_out(
            row("Model", self.model, "against", self.rival, stretch=[1, 3]),
            row("Threshold", self.threshold, self.threshold_text, stretch=[1]),
            row("Min. size", self.smallest, "Feature", self.feature, stretch=[1, 3]),
            row(self.agreement, *self.legend.values()),
            self.tabs,
            row(
                self.button(
                    "3D surface",
                    "Mesh what is on show. Go back to 2D with Ctrl+Y.",
                    review.show_surfaces,
                ),
                self.button(
                    "Export masks…",
                    "Write every result as a mask, with this threshold and size.",
                    self.with_folder("A folder for the masks", review.export),
                ),
            ),
            grow=self.tabs,
        )
        self._drawn: object = None

    def refresh(self) -> None:
        review, results, feature = self.workspace.review, self.workspace.results, self.state.feature
        self.widget().setEnabled(results.run is not None)
        self.state.attempt(review.summarise)
        self.offer_models(self.model)
        others = {run: run for run in results.runs if run != results.run}
        self.rival.offer({"reference": None, **others}, review.rival)
        self.feature.offer(
            {n: n for n in self.state.document.feature_names}, feature and feature.name
        )
        show_value(self.threshold, round(results.threshold * LEVELS))
        self.threshold_text.setText(f"{results.threshold:.2f}")
        show_value(self.smallest, review.smallest)
        show_value(self.agreement, review.show_agreement)
        words = (
            ("both", "only this", "only other")
            if len(review.runs) > 1
            else ("hit", "false", "missed")
        )
        for code, word in zip((HIT, FALSE, MISSED), words, strict=True):
            self.legend[code].say(f"■\u00a0{word}")

        entry, document = self.state.entry, self.state.document
        drawn = (
            id(review.overviews),
            review.runs,
            results.threshold,
            feature,
            entry and entry.name,
            document.features,
        )
        if feature and entry and drawn != self._drawn:
            self._drawn = drawn
            headings, rows = gallery_rows(
                review.overviews, review.runs, document, feature.name, results.threshold
            )
            icons = gallery_icons(review.overviews, results.run, document, results.threshold)
            self.gallery.fill(headings, rows, entry.name, icons)
            self._show_curves(entry.name, feature.name)

    def _show_curves(self, tomogram: str, feature: str) -> None:
        review, threshold = self.workspace.review, self.workspace.results.threshold
        overview = review.overviews.get(tomogram)
        by_run = overview.summaries if overview else {}
        scores = {
            run: score for run, s in by_run.items() if feature in s and (score := s[feature].score)
        }
        self.plot.show_scores(scores, threshold)
        at = threshold_index(threshold)
        lines = [
            f"{run}: Dice {score.plain.dice[at]:.3f}; "
            f"within {TOLERANCE} voxels (dotted) {score.tolerant.dice[at]:.3f}"
            for run, score in scores.items()
        ] or ["Curves need a result, and reference labels (Data, Labels…)."]
        for label, line in zip(self.scores, [*lines, ""], strict=False):
            label.say(line)
            label.setVisible(bool(line))
