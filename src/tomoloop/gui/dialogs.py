"""Asking the user."""

from collections.abc import Sequence
from pathlib import Path

from qtpy import QtWidgets as qt

from tomoloop.gui.widgets import literal

Button = qt.QMessageBox.StandardButton


def dialog(parent: qt.QWidget, title: str, *items: qt.QWidget) -> qt.QDialog:
    """Shown without blocking. The first item takes the spare room."""
    window = qt.QDialog(parent, windowTitle=title)
    layout = qt.QVBoxLayout(window)
    for item in items:
        layout.addWidget(item, int(item is items[0]))
    window.show()
    return window


def confirm(parent: qt.QWidget, title: str, question: str) -> bool:
    return bool(qt.QMessageBox.question(parent, title, literal(question)) == Button.Yes)


def ask_to_retry(problem: str) -> bool:
    answers = Button.Retry | Button.Discard
    answer = qt.QMessageBox.critical(None, "tomoloop", literal(problem), answers, Button.Retry)
    return bool(answer == Button.Retry)


def ask_name(parent: qt.QWidget, title: str, suggestion: str) -> str | None:
    name, given = qt.QInputDialog.getText(parent, title, "Its name:", text=suggestion)
    return name.strip() if given else None


def ask_files(parent: qt.QWidget, title: str, suffixes: Sequence[str]) -> list[Path]:
    patterns = " ".join(f"*{suffix}" for suffix in suffixes)
    names, _ = qt.QFileDialog.getOpenFileNames(
        parent, title, "", f"Suitable files ({patterns});;All files (*)"
    )
    return list(map(Path, names))


def ask_folder(parent: qt.QWidget, title: str) -> Path | None:
    name = qt.QFileDialog.getExistingDirectory(parent, title)
    return Path(name) if name else None


def ask_new_file(parent: qt.QWidget, title: str, suffix: str) -> Path | None:
    name, _ = qt.QFileDialog.getSaveFileName(parent, title, "", f"*{suffix}")
    return Path(name) if name else None
