"""Forms, derived from the settings models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from qtpy import QtWidgets as qt
from qtpy.QtCore import Signal

from tomoloop.gui.widgets import row, stack
from tomoloop.gui.wording import in_viewer_words, label_of
from tomoloop.settings import Settings
from tomoloop.settings.augmentation import Chance
from tomoloop.settings.base import unwrapped
from tomoloop.settings.text import as_text


class Form(qt.QWidget):
    """Numbers are typed as text and parsed by the model, so no widget rounds or caps them.

    An empty field means the default, which it shows in grey. Fields of several sections show one
    section at a time.
    """

    edited = Signal()

    def __init__(
        self,
        model: type[Settings],
        names: Sequence[str],
        hints: Mapping[str, object] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.fields: dict[str, qt.QWidget] = {}
        self._defaults = {name: _default(model.model_fields[name]) for name in names}
        self._sections: dict[str, qt.QWidget] = {}
        for name in names:
            field = model.model_fields[name]
            widget = self.fields[name] = self._widget(field, self._defaults[name])
            if hints and name in hints:
                widget.setPlaceholderText(as_text(hints[name]))
            widget.setToolTip(in_viewer_words(" ".join((field.description or "").split())))
            label = (labels or {}).get(name) or label_of(name)
            self._section(model.section_of(name)).addRow(label, widget)
        self.section = qt.QComboBox(toolTip="Which settings to show.")
        self.section.addItems(sorted(self._sections, key=lambda title: title != Settings.section))
        self.section.currentTextChanged.connect(self._show_section)
        self.setLayout(row(stack(self.section, *self._sections.values())))
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.section.setVisible(len(self._sections) > 1)
        self._show_section(self.section.currentText())

    def add_beside(self, name: str, button: qt.QWidget) -> None:
        field = self.fields[name]
        layout = field.parentWidget().layout()
        position, role = layout.getWidgetPosition(field)
        layout.removeWidget(field)
        layout.setLayout(position, role, row(field, button, stretch=[0]))

    def _section(self, title: str) -> qt.QFormLayout:
        if title not in self._sections:
            self._sections[title] = qt.QWidget()
            layout = qt.QFormLayout(self._sections[title])
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setVerticalSpacing(3)
            layout.setFieldGrowthPolicy(layout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        return self._sections[title].layout()

    def _show_section(self, shown: str) -> None:
        for title, section in self._sections.items():
            section.setVisible(title == shown)

    def _widget(self, field: FieldInfo, default: Any) -> qt.QWidget:
        annotation = unwrapped(field.annotation)
        if annotation is bool:
            widget = qt.QCheckBox(checked=default)
            widget.toggled.connect(self.edited)
        elif annotation is Chance:
            widget = ChanceEdit(default, self.edited)
        elif get_origin(annotation) is Literal:
            widget = qt.QComboBox()
            widget.addItems([""] * (default is None) + list(get_args(annotation)))
            widget.setCurrentText(default or "")
            widget.currentTextChanged.connect(self.edited)
        else:
            unset = "none" if field.default_factory else "auto"
            widget = qt.QLineEdit(placeholderText=unset if default is None else as_text(default))
            widget.textChanged.connect(self.edited)
        return widget

    def values(self) -> dict[str, Any]:
        """What differs from the defaults."""
        values = {name: _read(widget) for name, widget in self.fields.items()}
        return {k: v for k, v in values.items() if v != "" and v != self._defaults[k]}

    def set_values(self, values: Mapping[str, Any]) -> None:
        for name in self.fields:
            self.set_value(name, values.get(name))

    def set_value(self, name: str, value: Any) -> None:
        """None is the default."""
        widget, default = self.fields[name], self._defaults[name]
        if isinstance(widget, ChanceEdit):
            widget.show_chance(value or default)
        elif isinstance(widget, qt.QCheckBox):
            widget.setChecked(default if value is None else value)
        elif isinstance(widget, qt.QComboBox):
            widget.setCurrentText(value or default or "")
        else:
            widget.setText("" if value is None else as_text(value))


class ChanceEdit(qt.QWidget):
    """An augmentation's switch, probability and range."""

    def __init__(self, default: Chance, edited: Any) -> None:
        super().__init__()
        self.default = default
        self.on = qt.QCheckBox(checked=default.on)
        self.probability = qt.QLineEdit(placeholderText=as_text(default.probability))
        self.probability.setFixedWidth(50)
        self.range = qt.QLineEdit(placeholderText=as_text(default.range or ""))
        rest = ("range", self.range) if default.range else ("", qt.QWidget())
        self.setLayout(row(self.on, "p", self.probability, *rest, stretch=[4]))
        self.layout().setContentsMargins(0, 0, 0, 0)
        for signal in (self.on.toggled, self.probability.textChanged, self.range.textChanged):
            signal.connect(edited)

    def text(self) -> str:
        on, numbers = self.on.isChecked(), (self.probability.text(), self.range.text())
        unchanged = on == self.default.on and not any(numbers)
        return "" if unchanged else ":".join(["on" if on else "off", *numbers])

    def show_chance(self, chance: Chance) -> None:
        self.on.setChecked(chance.on)
        usual = replace(chance, on=self.default.on) == self.default
        self.probability.setText("" if usual else as_text(chance.probability))
        self.range.setText("" if usual else as_text(chance.range or ""))


def _default(field: FieldInfo) -> Any:
    return None if field.is_required() or field.default_factory else field.default


def _read(widget: qt.QWidget) -> Any:
    if isinstance(widget, qt.QCheckBox):
        return widget.isChecked()
    return widget.currentText() if isinstance(widget, qt.QComboBox) else widget.text().strip()
