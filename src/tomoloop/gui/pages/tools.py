"""The workbench's buttons: questions to ask before training, and keeping the settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy import QtWidgets as qt
from qtpy.QtGui import QPixmap

from tomoloop.events import Job, Notice
from tomoloop.gui.dialogs import ask_files, ask_folder, ask_new_file, dialog
from tomoloop.gui.jobs import Work
from tomoloop.gui.widgets import Table, Text, row, stack
from tomoloop.io.documents import read_settings, write_settings
from tomoloop.io.runs import OF_ONE_START
from tomoloop.settings.text import command_line
from tomoloop.settings.training import TaskSettings

PREVIEW_CROPS = 16


class Tools(qt.QWidget):
    def __init__(self, page: Any, model: type[TaskSettings]) -> None:
        super().__init__()
        self.page, self.model = page, model
        self.dialog: qt.QDialog | None = None
        questions = [
            page.button(
                "Check",
                "Layers, receptive field and memory, and whether the crop fits.",
                self._check,
            ),
            page.button(
                "Batch size",
                "Time doubling batch sizes. Nothing is written.",
                self._find_batch_size,
            ),
        ]
        if "aug_fraction" in model.model_fields:
            questions += [
                page.button(
                    "Preview",
                    "Crops exactly as the network is fed them.",
                    lambda: self._collage(False),
                ),
                page.button(
                    "Validation", "The fixed validation patches.", lambda: self._collage(True)
                ),
            ]
        keeping = row(
            page.button("Save…", "Write these settings as TOML, for --config.", self._save),
            page.button("Load…", "Read settings, such as a run's settings.toml.", self._load),
            page.button("Copy command", "The command line that does the same.", self._copy),
        )
        self.setLayout(row(stack(row(*questions), keeping)))
        self.layout().setContentsMargins(0, 0, 0, 0)

    def _ask(
        self, label: str, question: Callable[[Any], Job[Any]], show: Callable[[Any], None]
    ) -> None:
        """`question` gets the trainer that the settings give, in a thread."""
        settings = self.page.settings().model_copy(update={"check": True})
        build = self.page.control.builder(settings)

        def start() -> Job[Any]:
            return (yield from question((yield from build())))

        self.page.start_task(label, start, show)

    def _show(self, title: str, *items: qt.QWidget) -> None:
        if self.dialog:
            self.dialog.deleteLater()
        self.dialog = dialog(self, title, *items)

    def _check(self) -> None:
        def question(trainer: Any) -> Job[Any]:
            yield from ()
            return trainer.task.check()

        def show(report: Any) -> None:
            table = _table(("layer", "kind", "output", "parameters"), report.layers, None)
            self._show("The network", table, Text(report.summary))

        self._ask("Checking the network", question, show)

    def _find_batch_size(self) -> None:
        def question(trainer: Any) -> Job[Any]:
            from tomoloop.tasks.workbench.batch_size import find_batch_size

            return find_batch_size(trainer, trainer.task.check().bytes_per_crop)

        def show(report: Any) -> None:
            sizes = [timing.batch_size for timing in report.timings]
            table = _table(
                report.HEADINGS, [t.cells() for t in report.timings], sizes.index(report.best)
            )

            def use() -> None:
                self.page.advanced.set_value("batch_size", sizes[table.currentRow()])
                table.window().close()

            apply = self.page.button("Use the selected size", "", use, main=True)
            self._show(
                "Batch sizes", table, Text(f"{report.ended_by} The fastest is selected."), apply
            )

        self._ask("Timing batch sizes", question, show)

    def _collage(self, held_out: bool) -> None:
        def question(trainer: Any) -> Job[Any]:
            from tomoloop.tasks.workbench import patches, pictures

            job = (
                patches.validation_patches(trainer)
                if held_out
                else patches.training_patches(trainer, PREVIEW_CROPS)
            )
            found = yield from job
            return found, pictures.collage(found), trainer.task.model.card.voxel_size

        def show(result: Any) -> None:
            from tomoloop.tasks.workbench.patches import export

            found, png, voxel_size = result
            name, picture, pixmap = "validation" if held_out else "preview", qt.QLabel(), QPixmap()
            pixmap.loadFromData(png)
            picture.setPixmap(pixmap)
            area = qt.QScrollArea()
            area.setWidget(picture)
            area.setMinimumSize(pixmap.width() + 24, min(720, pixmap.height() + 8))

            def write() -> None:
                if folder := ask_folder(self, "Where to put the folder of patches"):
                    self.page.state.start_task(
                        Work("Writing patches", lambda: export(found, folder / name, voxel_size))
                    )

            button = self.page.button(
                f"Export all {len(found)}…", "As MRC files, by feature.", write
            )
            self._show(
                "Validation patches" if held_out else "What the network is fed", area, button
            )

        self._ask("Drawing patches", question, show)

    def _save(self) -> None:
        settings = self.page.settings()
        if path := ask_new_file(self, "Settings", ".toml"):
            write_settings(path, settings, OF_ONE_START - {"gpu"})

    def _load(self) -> None:
        for path in ask_files(self, "Settings", [".toml"]):
            self.load(path)

    def load(self, path: Path) -> None:
        settings = self.model.parse({"title": "any"}, read_settings(path))
        chosen = {
            *settings.changed(*settings.model_fields_set),
            "steps_per_epoch",
        } & settings.model_fields_set
        self.page.show_settings({name: getattr(settings, name) for name in chosen - {"title"}})

    def _copy(self) -> None:
        line = command_line(self.page.settings())
        qt.QApplication.clipboard().setText(line)
        self.page.state.noticed.emit(Notice(f"Copied: {line}"))


def _table(headings: Any, rows: Any, current: int | None) -> Table:
    table = Table("", lambda key: None)
    table.setMinimumSize(620, min(480, 60 + 22 * len(rows)))
    table.fill(headings, dict(enumerate(rows)), current)
    return table
