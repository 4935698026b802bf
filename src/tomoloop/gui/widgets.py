"""Small building blocks for pages."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPixmap
from superqt import QCollapsible
from superqt.utils import signals_blocked

GREY = "#8a8f98"  # Readable on both of napari's themes.


class Text(qt.QLabel):
    """Wraps even a long path, and never reads a user's words as HTML."""

    def __init__(self, text: str = "", style: str = "") -> None:
        super().__init__(wordWrap=True)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setMinimumWidth(1)
        self.setStyleSheet(style)
        self.say(text)

    def say(self, text: str) -> None:
        breakable = re.sub(
            r"\S{40,}", lambda word: re.sub(r"[/\\_]", "\\g<0>\u200b", word[0]), text
        )
        self.setText(breakable)


class Ticker(qt.QLineEdit):
    """One line that changes often. A label would lay the whole window out anew each time."""

    def __init__(self) -> None:
        super().__init__(readOnly=True, frame=False)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setStyleSheet("background: transparent; padding: 0;")

    def say(self, text: str) -> None:
        if text != self.text():
            self.setText(text)
            self.setCursorPosition(0)


class Choice(qt.QComboBox):
    def __init__(self, tip: str, chosen: Callable[[Any], object]) -> None:
        super().__init__(toolTip=tip)
        self.setSizeAdjustPolicy(self.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(6)
        self.activated.connect(lambda index: chosen(self.itemData(index)))
        self._options: dict[str, Any] = {}

    def offer(self, options: dict[str, Any], current: Any) -> None:
        if list(options.items()) != list(self._options.items()):
            self._options = options
            self.clear()
            for text, value in options.items():
                self.addItem(text, value)
        values = list(options.values())
        self.setCurrentIndex(values.index(current) if current in values else 0)


class Table(qt.QTableWidget):
    """Read-only rows. Clicking one, or moving to it with the keys, reports its key."""

    def __init__(self, tip: str, chosen: Callable[[Any], object]) -> None:
        super().__init__(toolTip=tip)
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.SingleSelection)
        self.setWordWrap(False)
        self.setShowGrid(False)
        self.setMinimumHeight(96)
        self.setSizePolicy(qt.QSizePolicy.Policy.Expanding, qt.QSizePolicy.Policy.Ignored)
        self.setStyleSheet("QHeaderView::section { padding: 2px 4px; }")
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        self.horizontalHeader().setHighlightSections(False)
        self._shown: object = None
        self._keys: list[Any] = []
        self.clicked.connect(lambda index: chosen(self._key(index.row())))
        self.activated.connect(lambda index: chosen(self._key(index.row())))

    def fill(
        self,
        headings: Sequence[str],
        rows: Mapping[Any, Sequence[Any]],
        current: Any,
        icons: dict[Any, QIcon] | None = None,
    ) -> None:
        if (headings, rows, icons) != self._shown:
            self._shown, self._keys = (headings, rows, icons), list(rows)
            self._rebuild(headings, rows, icons or {})
        keys = [self._key(row) for row in range(self.rowCount())]
        if current not in keys:
            self.clearSelection()
        elif not self.item(keys.index(current), 0).isSelected():
            self.selectRow(keys.index(current))

    def _rebuild(
        self, headings: Sequence[str], rows: Mapping[Any, Sequence[Any]], icons: dict[Any, QIcon]
    ) -> None:
        sorting = self.isSortingEnabled()
        self.setSortingEnabled(False)
        self.setColumnCount(len(headings))
        self.setHorizontalHeaderLabels(headings)
        self.setRowCount(len(rows))
        for row, (key, values) in enumerate(rows.items()):
            for column, value in enumerate(values):
                item = qt.QTableWidgetItem()
                # Numbers stay numbers, so that they sort as such.
                item.setData(Qt.ItemDataRole.DisplayRole, value)
                item.setData(Qt.ItemDataRole.UserRole, row)
                if column == 0 and key in icons:
                    item.setIcon(icons[key])
                self.setItem(row, column, item)
        self.resizeColumnsToContents()
        # The spare room goes to the names in the first column or, if it has none, to all.
        modes, header = qt.QHeaderView.ResizeMode, self.horizontalHeader()
        named = all(isinstance(values[0], str) for values in rows.values())
        header.setSectionResizeMode(modes.Interactive if named else modes.Stretch)
        if headings:
            header.setSectionResizeMode(0, modes.Stretch)
        self.setSortingEnabled(sorting)

    def _key(self, row: int) -> Any:
        return self._keys[self.item(row, 0).data(Qt.ItemDataRole.UserRole)]


class Pictures(qt.QWidget):
    """A column of small RGB pictures with captions. It takes no room while it has none."""

    EDGE = 70

    def __init__(self, captions: Sequence[str]) -> None:
        super().__init__()
        self.labels = [qt.QLabel() for _ in captions]
        pairs = zip(captions, self.labels, strict=True)
        column = stack(
            *(w for text, label in pairs for w in (Text(text, f"color: {GREY};"), label)), spacing=1
        )
        self.setLayout(row(column))
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.setFixedWidth(self.EDGE)
        self._shown: object = None
        self.hide()

    def show_pictures(self, pictures: Sequence[Any], source: str) -> None:
        if pictures is self._shown:
            return
        self._shown = pictures
        self.setVisible(bool(pictures))
        self.setToolTip(literal(f"From {source}"))
        for label, picture in zip(self.labels, pictures, strict=False):
            label.setPixmap(
                as_pixmap(picture).scaled(self.EDGE, self.EDGE, Qt.AspectRatioMode.KeepAspectRatio)
            )


def shortened(names: Sequence[str], room: int) -> list[str]:
    """For headings that share `room` characters."""
    most = max(5, room // max(1, len(names)))
    return [name if len(name) <= most else name[: most - 1] + "." for name in names]


def literal(text: str) -> str:
    """For tooltips and message boxes, which would read a user's words as HTML."""
    return f"<p>{html.escape(text)}</p>"


def as_pixmap(rgb: Any) -> QPixmap:
    height, width, _ = rgb.shape
    pixels = rgb.astype("uint8").tobytes()
    return QPixmap.fromImage(
        QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888).copy()
    )


def row(*items: qt.QWidget | str, stretch: Iterable[int] = ()) -> qt.QHBoxLayout:
    """Text becomes a label. The items at the positions in `stretch` take the spare room."""
    layout = qt.QHBoxLayout()
    layout.setSpacing(5)
    for position, item in enumerate(items):
        if isinstance(item, str):
            item = qt.QLabel(item)
            item.setSizePolicy(qt.QSizePolicy.Policy.Fixed, qt.QSizePolicy.Policy.Preferred)
        layout.addWidget(item, int(position in stretch))
    return layout


def stack(*items: qt.QWidget | qt.QLayout, spacing: int = 5) -> qt.QWidget:
    """One above the other. Those that can grow share the spare room."""
    holder = qt.QWidget()
    layout = qt.QVBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for item in items:
        (layout.addLayout if isinstance(item, qt.QLayout) else layout.addWidget)(item)
    return holder


def heading(text: str) -> qt.QLabel:
    return Text(text, "font-weight: bold; padding-top: 4px;")


def folded(title: str, content: qt.QWidget) -> QCollapsible:
    section = QCollapsible(title, expandedIcon=_glyph("▾"), collapsedIcon=_glyph("▸"))
    section.layout().setContentsMargins(0, 0, 0, 0)
    section.addWidget(content)
    section.collapse(animate=False)
    return section


def _glyph(character: str) -> QIcon:
    """In a grey that shows on both themes."""
    pixmap = QPixmap(16, 16)
    pixmap.fill(Qt.GlobalColor.transparent)
    painter = QPainter(pixmap)
    painter.setPen(QColor(GREY))
    painter.drawText(pixmap.rect(), Qt.AlignmentFlag.AlignCenter, character)
    painter.end()
    return QIcon(pixmap)


def swatch(colour: str) -> QIcon:
    pixmap = QPixmap(12, 12)
    pixmap.fill(QColor(colour))
    return QIcon(pixmap)


@contextmanager
def repainted_later(widget: qt.QWidget) -> Iterator[None]:
    """Plots and progress bars repaint the whole window as soon as they change."""
    widget.setUpdatesEnabled(False)
    try:
        yield
    finally:
        widget.setUpdatesEnabled(True)


def show_value(widget: qt.QWidget, value: Any) -> None:
    """Without echoing it back as an edit, or overwriting what is being typed."""
    with signals_blocked(widget):
        if isinstance(widget, qt.QAbstractButton):
            widget.setChecked(value)
        elif isinstance(widget, qt.QLineEdit):
            if not widget.isModified():
                widget.setText(value)
        elif widget.value() != value:
            widget.setValue(value)
