"""Forms, derived from the settings models."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from qtpy import QtWidgets as qt
from qtpy.QtCore import Signal

from tomoloop.gui.state import in_viewer_words, label_of
from tomoloop.settings import Settings


class Form(qt.QWidget):
    """Numbers are typed as text and parsed by the model, so no widget rounds or caps them.

    An empty field means the default, which it shows in grey.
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
        layout = qt.QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setVerticalSpacing(3)
        layout.setFieldGrowthPolicy(layout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        for name in names:
            field = model.model_fields[name]
            widget = self.fields[name] = self._widget(field.annotation, self._defaults[name])
            if hints and name in hints:
                widget.setPlaceholderText(_text(hints[name]))
            widget.setToolTip(in_viewer_words(" ".join((field.description or "").split())))
            layout.addRow((labels or {}).get(name) or label_of(name), widget)

    def _widget(self, annotation: Any, default: Any) -> qt.QWidget:
        if annotation is bool:
            widget = qt.QCheckBox(checked=default)
            widget.toggled.connect(self.edited)
        elif get_origin(annotation) is Literal:
            widget = qt.QComboBox()
            widget.addItems(get_args(annotation))
            widget.setCurrentText(default)
            widget.currentTextChanged.connect(self.edited)
        else:
            widget = qt.QLineEdit(placeholderText="auto" if default is None else _text(default))
            widget.textChanged.connect(self.edited)
        return widget

    def values(self) -> dict[str, Any]:
        """What differs from the defaults."""
        values = {name: _read(widget) for name, widget in self.fields.items()}
        return {k: v for k, v in values.items() if v != "" and v != self._defaults[k]}

    def set_values(self, values: Mapping[str, Any]) -> None:
        for name, widget in self.fields.items():
            value = values.get(name, self._defaults[name])
            if isinstance(widget, qt.QCheckBox):
                widget.setChecked(value)
            elif isinstance(widget, qt.QComboBox):
                widget.setCurrentText(value)
            else:
                widget.setText("" if values.get(name) is None else _text(value))


def _default(field: FieldInfo) -> Any:
    return None if field.is_required() or field.default_factory else field.default


def _read(widget: qt.QWidget) -> Any:
    if isinstance(widget, qt.QCheckBox):
        return widget.isChecked()
    return widget.currentText() if isinstance(widget, qt.QComboBox) else widget.text().strip()


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, tuple | list):
        return ("x" if all(isinstance(v, int) for v in value) else ",").join(map(_text, value))
    return str(value)
