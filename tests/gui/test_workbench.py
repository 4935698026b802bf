import shutil
from pathlib import Path

import pytest
from qtpy import QtWidgets as qt

import tomoloop
from tomoloop.io.runs import read_log
from tomoloop.settings import TrainSettings
from tomoloop.settings.training import ToolSettings


@pytest.fixture
def page(user, unseen, training_set, save):
    user.add(save("TS_2.mrc", unseen.tomogram), feature=None)
    user.press("Training set…", choosing=training_set)
    page = user.page("Train")
    page.workbench.expand(animate=False)
    return page


def answer(monkeypatch, path):
    monkeypatch.setattr(qt.QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))


def test_every_setting_is_in_the_form_and_survives_saving_and_loading(
    user, page, monkeypatch, tmp_path
):
    elsewhere = {
        "data",
        "project",
        "output",
        "weights",
        "resume",
        "minutes",
        *ToolSettings.model_fields,
    }
    assert set(page.advanced.fields) == set(TrainSettings.model_fields) - elsewhere
    fields = page.advanced.fields
    fields["aug_shear"].on.setChecked(True)
    fields["aug_blur"].on.setChecked(False)
    fields["aug_blur"].range.setText("0.5, 2")
    fields["encoder"].setCurrentText("resnet18")
    fields["class_weights"].setText("membrane=2")
    fields["steps_per_epoch"].setText("100")
    for section in ("Augmentation", "Network"):
        page.advanced.section.setCurrentText(section)
        user.screenshot(f"workbench_{section}")
    chosen = page.settings()
    assert (chosen.aug_shear.share, chosen.aug_blur.share, chosen.aug_blur.range) == (
        0.25,
        0,
        (0.5, 2),
    )
    answer(monkeypatch, tmp_path / "s.toml")
    user.press("Save…")
    page.advanced.set_values({})
    assert page.settings() != chosen
    user.press("Load…", choosing=tmp_path / "s.toml")
    assert page.settings() == chosen
    user.press("Copy command")
    assert "--encoder resnet18" in qt.QApplication.clipboard().text()
    assert page.widget().width() <= page.viewport().width()


def test_the_tools_answer_before_any_training(user, page, monkeypatch, tmp_path):
    monkeypatch.setattr("tomoloop.tasks.workbench.batch_size.SECONDS", 0.05)
    monkeypatch.setattr("tomoloop.tasks.workbench.batch_size.LARGEST", 4)

    def ask(button):
        user.press(button)
        user.finish()
        user.screenshot(f"tool_{button}")
        return page.tools.dialog

    assert "Receptive field" in ask("Check").findChildren(qt.QLabel)[-1].text()
    dialog = ask("Batch size")
    dialog.findChild(qt.QTableWidget).selectRow(1)
    user.press("Use the selected size")
    assert page.settings().batch_size == 2
    assert ask("Preview").findChild(qt.QLabel).pixmap().width() > 900
    user.press(ask("Validation").findChild(qt.QPushButton), choosing=tmp_path)
    user.finish()
    assert list((tmp_path / "validation" / "y_membrane").iterdir())
    assert not (user.state.project.folder / "runs").exists()


def test_abort_the_offer_to_resume_and_the_live_patch(user, page, monkeypatch):
    page.workbench.collapse(animate=False)
    page.advanced.set_values({"title": "a", "epochs": 6, "steps_per_epoch": 15})
    user.press(page.train)
    control = user.workspace.training
    user.wait(lambda: control.glimpse and control.step.number % 15 > 2)
    user.press(page.abort)
    user.finish()
    assert control.saved.step % 15 == 0
    assert not control.saved.completed
    monkeypatch.setattr(qt.QMessageBox, "question", lambda *_: qt.QMessageBox.StandardButton.Yes)
    user.press(page.train)
    user.finish()
    assert [epoch.number for epoch in control.epochs] == [1, 2, 3, 4, 5, 6]
    assert page.glimpse.isVisible()
    page.logarithmic.setChecked(True)
    shown = page.plots[0].curves["training"].getData()[1]
    assert 10**shown == pytest.approx([epoch.training["loss"] for epoch in control.epochs])
    user.screenshot("watching")


def test_the_browser_follows_a_run_that_goes_on_elsewhere(
    user, page, model, training_set, monkeypatch, tmp_path
):
    shutil.copytree(model, "cluster/done")
    options = {"title": "going", "output": "cluster/going", "steps_per_epoch": 2, "size": 16}
    tomoloop.train(training_set, epochs=2, **options)
    user.press("Runs…")
    user.press("Follow a folder…", choosing=Path("cluster"))
    browser = page.browser

    def lengths():
        return [len(curve.getData()[0]) for curve in browser.plot.listDataItems()]

    assert lengths() == [2, 2, 2, 2]
    tomoloop.train(epochs=5, resume=True, **options)
    user.wait(lambda: lengths() == [2, 2, 5, 5])
    expected = [epoch.validation["loss"] for epoch in read_log(Path("cluster/going"))]
    assert list(browser.plot.listDataItems()[3].getData()[1]) == expected
    user.screenshot("runs")
    answer(monkeypatch, tmp_path / "curves.csv")
    user.press("Export…")
    assert len((tmp_path / "curves.csv").read_text().splitlines()) == 8
    assert (tmp_path / "curves.png").exists()
