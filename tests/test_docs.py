"""Runs the commands in the README and the manual, page by page, on tiny data."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cyclopts import CycloptsError
from PIL import Image

import tomoloop
from tomoloop.cli import app, main
from tomoloop.settings import TrainSettings
from tomoloop.settings.base import flag
from tomoloop.tasks.sample import create_sample_project

ROOT = Path(__file__).parents[1]
SHAPE = (32, 80, 80)
TRAINING = {"train", "train-denoiser", "distill", "cross-validate"}
LAUNCHERS = {"torchrun", "srun", "sbatch"}
# Why a line may be only checked against its settings. Every other line runs.
CANNOT_RUN = {
    "opens napari": lambda words: not words or words == ["demo"] or words[0] not in app,
    "needs SLURM": lambda words: words[:1] == ["submit"],
    "needs GPUs": lambda words: value_of("--gpu", words) not in (None, "cpu", "auto"),
    "sends e-mail": lambda words: "--email" in words,
    "compiles for minutes": lambda words: "--xla" in words,
    "has a network of easymode's size": lambda words: re.match(
        "unet-|current|old|lite", value_of("--arch", words) or ""
    ),
}
# Other names that the manual gives to the same examples.
NUCLEI = {
    "images": "images",
    "slides": "images",
    "inst": "instances",
    "true_inst": "instances",
    "type": "types",
    "true_type": "types",
}
SETS = ("set_a", "set_b", "more_boxes", "my_boxes", "training_data", "additional_samples")
SAME_AS = dict.fromkeys(SETS, "set") | {"cell_v2": "cell"}


def lines_of(page):
    """Each command as the words before `tomoloop`, and those after it."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for line in "".join(blocks).replace("\\\n", " ").splitlines():
        line = re.sub(r"""--wrap[= ](["'])(.*)\1""", r"\2", line)  # sbatch's quoted command
        words = shlex.split(line.replace(" ~/", " home/"), comments=True)
        if "tomoloop" in words:
            start = words.index("tomoloop")
            yield words[:start], [word for word in words[start + 1 :] if word != "&"]


def value_of(option, words):
    return words[words.index(option) + 1] if option in words else None


PAGES = [p for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if any(lines_of(p))]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Tomograms and what goes with them, under the names that the manual uses."""
    root = tmp_path_factory.mktemp("examples")
    for seed, name in enumerate(("TS_01", "TS_02")):
        made = tomoloop.simulate_tomogram(SHAPE, seed=seed, snr=1)
        volumes = {
            ("more_tomograms" if seed else "tomograms", name): made.tomogram,
            ("more_labels" if seed else "labels", name): made.labels,
            ("b/raw" if seed else "a/raw", name): made.tomogram,
            ("b/denoised" if seed else "a/denoised", name): made.clean,
        }
        if not seed:
            volumes |= {
                ("raw", name): made.tomogram,
                ("all_tomograms", name): made.tomogram,
                ("denoised", name): made.clean,
                ("even", name): made.even,
                ("odd", name): made.odd,
                ("masks", f"{name}_membrane"): (made.labels == 1).astype("uint8"),
                ("masks", f"{name}_actin"): (made.labels == 3).astype("uint8"),
                ("segmented", f"{name}__ribosome"): (made.labels == 2).astype("float32"),
                ("segmented", f"{name}__actin"): (made.labels == 3).astype("float32"),
            }
        for (folder, stem), values in volumes.items():
            tomoloop.write_volume(root / folder / f"{stem}.mrc", tomoloop.Volume(values, 10))
    (root / "mistakes.csv").write_text("tomogram,x,y,z\nTS_01,40,40,16\n")
    (root / "picks.star").write_text(
        star_text(rlnTomoName="TS_01", rlnCoordinateX=40, rlnCoordinateY=40, rlnCoordinateZ=16)
    )
    (root / "tomograms.star").write_text(
        star_text(rlnTomoName="TS_01", rlnTomoTiltSeriesPixelSize=2)
    )
    tomoloop.extract(root / "tomograms", root / "masks", root / "set", feature="actin")
    brief = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 2}
    tomoloop.train(root / "set", title="actin", output=root / "actin", **brief)
    tomoloop.extract(
        root / "tomograms", root / "labels", root / "both", classes="1=membrane,2=ribosome"
    )
    tomoloop.train(root / "both", title="cell", output=root / "cell", **brief)
    project = root / "home/tomoloop/TS_01"
    list(create_sample_project(project, labelled=True, shape=SHAPE))
    shutil.copytree(root / "cell", project / "runs/model_1")
    return root


def star_text(**row):
    return "\n".join(
        ["data_\nloop_", *(f"_{name}" for name in row), " ".join(map(str, row.values())), ""]
    )


@pytest.fixture
def lay_out(examples, request, textured):
    """Provides an input that the page takes for granted. Nothing else is there."""

    def patches(folder):
        for kind in ("coarse", "fine"):
            (folder / kind).mkdir(parents=True)
            for seed in range(4):
                Image.fromarray(textured(kind, seed)).save(folder / kind / f"{kind}_{seed}.png")

    def copy(source, target):
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)

    def lay_out(name):
        path = Path(name)
        name = path.as_posix()
        if name in NUCLEI:
            copy(request.getfixturevalue("nuclei_folders")[NUCLEI[name]], path)
        elif name in ("patches", "test_patches"):
            patches(path)
        elif name == "new_patches":
            copy(Path("patches/fine"), path)
        elif name in ("cells.csv", "other_cells.csv", "new_cells"):
            table = request.getfixturevalue("neuron_table")
            copy(table.parent, Path())
            copy(table if path.suffix else table.parent, path)
        elif name == "actin/actin.h5":
            copy(examples / "actin", path.parent)
        elif name == "actin.h5":
            references = request.getfixturevalue("public_data") / "easymode"
            for suffix in (".h5", ".json"):
                shutil.copyfile(references / f"groupnorm{suffix}", path.with_suffix(suffix))
        elif (source := examples / SAME_AS.get(name, name)).exists():
            copy(source, path)

    return lay_out


def validate(words):
    """Parses a line, and checks it against its settings if it has any, but runs nothing."""
    command, bound, _ = app.parse_args(words, exit_on_error=False)
    if words[:1] == ["submit"]:
        validate(command.settings(*bound.args, **bound.kwargs).command)
    elif hasattr(command, "settings"):
        command.settings(*bound.args, **bound.kwargs)
    elif command is app.default_command:
        assert all(path.exists() for path in bound.args), f"No such command or example: {words}"


def inputs_of(words):
    """The words that may name something that is read."""
    for before, word in zip(["", *words], words, strict=False):
        names_no_file = before in ("--output", "--title", "--feature", "--name", "pick")
        if not (names_no_file or (not before and word in app)):
            yield word.rpartition("=")[2]


def uses_the_library(words):
    by_name = words[0] in ("segment", "denoise") and "--model" not in words
    return by_name or words[0] in ("list", "download") or value_of("--weights", words) == "ribosome"


def with_a_short_budget(words):
    if not TRAINING & set(words[:2]):
        return words
    for budget in {"--minutes", "--epochs", "--batch-size"} & set(words):
        at = words.index(budget)
        words = words[:at] + words[at + 2 :]
    epochs = 2 if "--resume" in words else 1
    return [*words, *f"--epochs {epochs} --steps-per-epoch 2 --batch-size 2".split()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_on_a_page_run_in_order(page, lay_out, request, monkeypatch, tmp_path):
    # For `doctor`, whose children should see neither this machine's cache nor its driver.
    for name in ("HOME", "USERPROFILE", "PATH"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for before, words in lines_of(page):
        print("$ tomoloop", *words)
        for name in inputs_of(words):
            if not Path(name).exists():
                lay_out(name)
        validate(words)
        launcher = [word for word in before if not re.match(r"[A-Z_]+=", word)]
        if launcher:
            assert launcher[0] in LAUNCHERS
        elif not any(rule(words) for rule in CANNOT_RUN.values()):
            if uses_the_library(words):
                request.getfixturevalue("hub")
            assert main(with_a_short_budget(words)) == 0


@pytest.mark.parametrize(
    "line",
    [
        "trian --data set",
        "train --data set --title a --emial me@example.org",
        "train --data set --title a --email me@example.org",
        "segment --model m --data d --output o --gpu 0 --tta 17",
    ],
)
def test_a_wrong_line_fails_even_if_it_cannot_run(line):
    with pytest.raises((AssertionError, CycloptsError, tomoloop.TomoloopError)):
        validate(line.split())


def test_the_manual_builds_strictly_and_its_reference_is_whole(tmp_path):
    build = ["mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run([sys.executable, "-m", *build], cwd=ROOT, check=True)
    commands, settings, python = (
        (tmp_path / "reference" / f"{page}.html").read_text(encoding="utf-8")
        for page in ("commands", "settings", "python")
    )
    (train,) = re.findall(r'<h2 id="tomoloop-train">.*?<h2', commands, re.DOTALL)
    for name in TrainSettings.model_fields:
        assert f"<code>{flag(name)}</code>" in train
        assert f"<code>{name}</code>" in settings
    assert "--empty-" not in commands
    assert "tomoloop neurons cross-validate" in commands
    assert all(f"tomoloop.{name}" in python for name in tomoloop.__all__)
