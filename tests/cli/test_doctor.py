import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tomoloop.cli import installation, main
from tomoloop.cli.doctor import checks, children

ROOT = Path(__file__).parents[2]
linux = pytest.mark.skipif(sys.platform != "linux", reason="It breaks Linux's own parts")
on_screen = pytest.mark.skipif(not os.environ.get("DISPLAY"), reason="It needs an X display")


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    """The children get the test's home too, and find no driver."""
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def doctor(monkeypatch, capsys):
    def run(*chosen):
        monkeypatch.setattr(checks, "CHECKS", chosen)
        return main(["doctor"]), capsys.readouterr().out

    return run


@pytest.fixture
def shadow(tmp_path, monkeypatch):
    """Puts a module of this code in front of the installed one, for the children."""

    def write(module, code):
        (tmp_path / "modules").mkdir(exist_ok=True)
        (tmp_path / "modules" / f"{module}.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"), prepend=os.pathsep)

    return write


@pytest.fixture
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def test_it_knows_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name, lines in extras["optional-dependencies"].items():
        if name != "dev":
            declared = {Requirement(line).name for line in lines} - set(installation.BINDINGS)
            assert declared <= set(installation.EXTRAS[name])


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise ImportError('libcudnn.so.9: no such file')", "libcudnn.so.9: no such file"),
        ("import os; os._exit(132)", "it ended with status 132"),
        ("import time; time.sleep(600)", "no answer in 2 s"),
    ],
)
def test_a_torch_that_fails_crashes_or_hangs(doctor, shadow, monkeypatch, code, cause):
    shadow("torch", code)
    if "sleep" in code:
        monkeypatch.setattr(children, "SECONDS", 2)
    status, out = doctor(checks.devices, lambda: checks.extra("slurm"))
    assert status == 1
    assert cause in out
    assert "Reinstall it" in out
    assert "slurm" in out


@linux
@pytest.mark.parametrize(
    ("driver", "torch", "visible", "status", "expected"),
    [
        ("echo A100, 550.5", {"cuda": None}, None, 1, "A100 with driver 550.5, but this torch"),
        ("echo A100, 470.1", {"warning": "Too old."}, None, 1, "cannot use it. Too old."),
        ("echo A100, 550.5", {}, "", 0, "hidden by CUDA_VISIBLE_DEVICES"),
        ("echo A100, 550.5", {"gpus": 1}, None, 0, "ok    NVIDIA    A100 with driver 550.5"),
        ("echo No devices; exit 6", {}, None, 0, "usual on a login node"),
    ],
)
def test_torch_beside_a_driver(
    doctor, tmp_path, monkeypatch, driver, torch, visible, status, expected
):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvidia-smi").write_text(f"#!/bin/sh\n{driver}\n")
    (tmp_path / "bin" / "nvidia-smi").chmod(0o755)
    facts = {"version": "2.13.0", "cuda": "13.0", "gpus": 0, "warning": None} | torch
    monkeypatch.setattr(checks, "probe", lambda function: (facts, None))
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found, out = doctor(checks.devices)
    assert found == status
    assert expected in out


def test_a_torchvision_that_does_not_fit(doctor, shadow, monkeypatch):
    shadow(
        "segmentation_models_pytorch",
        "raise RuntimeError('operator torchvision::nms does not exist')",
    )
    monkeypatch.setattr(checks, "missing_from", lambda extra: [])
    monkeypatch.setattr(checks, "_version", lambda package: "99")
    status, out = doctor(lambda: checks.extra("encoders"))
    assert status == 1
    assert "torchvision 99, torch 99 do not fit each other" in out


def test_a_package_that_is_too_old(doctor, monkeypatch):
    version = checks._version
    monkeypatch.setattr(checks, "_version", lambda p: "1.26" if p == "numpy" else version(p))
    status, out = doctor(checks.base)
    assert status == 1
    assert "It needs numpy>=2, and finds 1.26." in out


def test_a_check_that_cannot_run_leaves_the_others(doctor, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    status, out = doctor(checks.cache, checks.base)
    assert (status, out.count("A check could not run")) == (1, 2)


def test_the_cache(doctor, model, tmp_path):
    cache = tmp_path / "home" / "easymode"
    assert f"0 in {cache}" in doctor(checks.cache)[1]
    assert not cache.exists()
    main(["add", str(model)])
    assert f"1 in {cache}" in doctor(checks.cache)[1]
    (cache / "registry.json").write_text("{")
    status, out = doctor(checks.cache)
    assert (status, "is not a JSON object" in out) == (1, True)
    shutil.rmtree(cache)
    cache.write_text("in the way")
    status, out = doctor(checks.cache)
    assert (status, "unwritable" in out, "--cache-directory" in out) == (1, True, True)


@linux
@on_screen
def test_qt_and_opengl_start_on_a_screen(doctor):
    status, out = doctor(checks.viewer)
    assert status == 0
    assert "ok    Qt" in out
    assert " OpenGL " in out


@linux
@on_screen
def test_a_system_library_that_aborts_qt_is_named(doctor, tmp_path, monkeypatch):
    (tmp_path / "libxcb-icccm.so.4").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    status, out = doctor(checks.screen)
    assert status == 1
    assert "libxcb-icccm.so.4" in out
    assert "apt-get install" in out


@linux
@on_screen
def test_a_screen_without_opengl(doctor, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setenv("QT_XCB_GL_INTEGRATION", "none")
    status, out = doctor(checks.screen)
    assert status == 1
    assert "FAULT OpenGL" in out


@linux
def test_a_display_that_cannot_be_opened(doctor, monkeypatch, no_display):
    monkeypatch.setenv("DISPLAY", "nonsense")
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    status, out = doctor(checks.screen)
    assert status == 1
    assert "cannot open the display" in out
    assert "DISPLAY=nonsense" in out


@linux
def test_a_missing_binding_is_a_fault_only_on_a_display(doctor, monkeypatch, no_display, capsys):
    monkeypatch.setattr(installation, "BINDINGS", ("absent",))
    status, out = doctor(checks.viewer)
    assert (status, "lacks a Qt binding" in out) == (0, True)
    monkeypatch.setenv("DISPLAY", "nonsense")
    assert doctor(checks.viewer)[0] == 1
    assert main([]) == 1
    assert 'lacks a Qt binding. Install tomoloop with its "gui" extra' in capsys.readouterr().err
