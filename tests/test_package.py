import re
import subprocess
import sys
from pathlib import Path

import pytest

import tomoloop

ROOT = Path(__file__).parents[1]


def loaded_by(code):
    listing = "import sys; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", f"{code}\n{listing}"], capture_output=True, text=True, check=True
    )
    return set(result.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "code",
    [
        "import tomoloop",
        "from tomoloop.cli import main; main(['--help']); main(['train', '--help'])",
    ],
)
def test_starting_up_loads_neither_torch_nor_qt(code):
    assert not loaded_by(code) & {"torch", "qtpy", "napari", "PyQt6", "numpy"}


def test_the_engine_runs_without_the_viewer():
    modules = loaded_by("import tomoloop.api, tomoloop.tasks.demo, tomoloop.tasks.segment.live")
    assert "torch" in modules
    assert not modules & {"qtpy", "napari", "skimage"}


def test_panels_open_without_torch():
    pytest.importorskip("napari")
    assert "torch" not in loaded_by("import tomoloop.gui.docks")


def test_every_public_name_resolves():
    assert all(getattr(tomoloop, name).__name__ == name for name in tomoloop.__all__)
    assert not hasattr(tomoloop, "nothing")


def test_the_python_example_in_the_docs_runs():
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL
    )
    quick = code.replace("minutes=2", "epochs=1").replace("(seed=", "((48, 112, 112), snr=1, seed=")
    names = {}
    exec(quick, names)
    assert names["scores"].pooled["membrane"].dice > 0.5
