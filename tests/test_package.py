import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tomoloop
from tomoloop.cli import main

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
    modules = loaded_by(
        "import tomoloop.api, tomoloop.tasks.denoise.project, tomoloop.tasks.segment.live"
    )
    assert "torch" in modules
    assert not modules & {"qtpy", "napari", "skimage"}


def base_install(folder):
    """The Python of an environment that links to the base dependencies, and to nothing else."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted, seen = list(map(Requirement, project["dependencies"])), set()
    while wanted:
        if (requirement := wanted.pop()) in seen:
            continue
        seen.add(requirement)
        package = metadata.distribution(requirement.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
        for further in map(Requirement, package.requires or []):
            extras = ({"extra": extra} for extra in ("", *requirement.extras))
            if not further.marker or any(map(further.marker.evaluate, extras)):
                wanted.append(further)
    own = metadata.distribution("tomoloop")
    (record,) = {file.parts[0] for file in own.files if file.parts[0].endswith(".dist-info")}
    (site / record).symlink_to(own.locate_file(record))
    (site / "tomoloop").symlink_to(Path(tomoloop.__file__).parent)
    # Python runs this in `doctor`'s children too.
    (site / "offline.pth").write_text(
        "import os, sys; sys.addaudithook(lambda event, _, end=os._exit: "
        "event in ('socket.connect', 'socket.getaddrinfo') and end(99))\n"
    )
    return folder / "bin" / "python"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux runs without a display")
def test_the_base_install_works_with_no_qt_display_or_network(
    seen, save, nuclei_folders, neuron_table, tmp_path
):
    save("even/TS_1.mrc", seen.even)
    save("odd/TS_1.mrc", seen.odd)
    brief, nuclei = "--epochs 1 --steps-per-epoch 2 --batch-size 2", nuclei_folders
    nuclei_train = f"nuclei train --images {nuclei['images']} --instances {nuclei['instances']}"
    lines = {
        "doctor": (0, "Not installed, so there is no viewer"),
        "demo --minutes 0.01": (0, "The picture is"),
        "pick particle --data tomoloop-demo/results/model_1 --output picks": (0, "Wrote"),
        f"train-denoiser --even even --odd odd --title clean {brief}": (0, "The model is in"),
        "denoise --model clean --data even --output denoised": (0, "Wrote"),
        f"{nuclei_train} --title he {brief}": (0, "The model is in"),
        f"nuclei predict --model he --data {nuclei['images']} --output found": (0, "Wrote"),
        "even": (1, '"gui" extra'),
        f"{nuclei_train} --title x --encoder resnet18": (1, '"encoders" extra'),
        f"neurons train --table {neuron_table} --title x": (1, '"neurons" extra'),
        "submit -- train --title x": (1, '"slurm" extra'),
    }
    program = (
        "import sys; from tomoloop.cli import main\n"
        "for line in sys.argv[1:]: print('status', main(line.split()), end='\\0')"
    )
    result = subprocess.run(
        [base_install(tmp_path / "environment"), "-u", "-c", program, *lines],
        env={"HOME": str(tmp_path), "PATH": ""}
        | {k: v for k, v in os.environ.items() if "OMP" in k},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    for (status, words), out in zip(lines.values(), result.stdout.split("\0")[:-1], strict=True):
        assert out.endswith(f"status {status}"), out
        assert words in out


@pytest.mark.skipif(not shutil.which("bash"), reason="It needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [("seg", "segment"), ("nuclei pre", "predict"), ("train --minu", "--minutes")],
)
def test_bash_completes(tmp_path, typed, offered):
    assert main(["--install-completion", "--shell", "bash"]) == 0
    script = (
        f"source home/.bashrc; COMP_LINE='tomoloop {typed}'; COMP_WORDS=($COMP_LINE); "
        "COMP_POINT=${#COMP_LINE}; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); "
        '_tomoloop; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [offered]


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
