"""What `doctor` makes of the facts, and the cure for each problem."""

import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tomoloop.cli.doctor.children import probe, run
from tomoloop.cli.installation import EXTRAS, has_display, missing_from

PROBES = "tomoloop.cli.doctor.probes"
CHOOSE_TORCH = "with the command from https://pytorch.org/get-started/locally/"
MOVE_CACHE = "Choose another folder: tomoloop set --cache-directory FOLDER"
# With the libraries that they pull in, all that Qt's X11 plugin loads.
QT_PACKAGES = (
    "libegl1 libgl1 libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon-x11-0 libxcb-cursor0 "
    "libxcb-icccm4 libxcb-keysyms1 libxcb-randr0 libxcb-shape0"
)
SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "software")
ROOM_FOR_MODELS = 2e9  # bytes


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    FAULT = "FAULT"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str
    cure: str = ""


Check = Callable[[], Iterator[Finding]]


def findings_of(check: Check) -> list[Finding]:
    try:
        return list(check())
    except Exception as error:  # Whatever else is broken, the other checks still report.
        cure = "Check that tomoloop was installed with pip, and that the temporary folder has room."
        return [Finding(Level.FAULT, "doctor", f"A check could not run: {error}.", cure)]


def base() -> Iterator[Finding]:
    system = f"Python {platform.python_version()} at {sys.executable}, {platform.platform()}"
    yield Finding(Level.OK, "tomoloop", f"{_version('tomoloop')} on {system}")
    needed = [requirement.name for requirement in _requirements() if not requirement.marker]
    if unmet := _unmet(needed):
        yield Finding(Level.FAULT, "packages", unmet, _install())
    elif failure := probe(f"{PROBES}:imports", "tomoloop.api")[1]:
        cure = "Reinstall the package that fails. `pip check` lists those that do not fit together."
        yield Finding(Level.FAULT, "packages", f"The engine does not load: {failure}.", cure)
    else:
        yield Finding(Level.OK, "packages", _versions(["numpy", "scipy", "mrcfile", "starfile"]))


def devices() -> Iterator[Finding]:
    facts, failure = probe(f"{PROBES}:devices")
    if "cuda" not in facts:
        yield Finding(
            Level.FAULT, "torch", f"It does not load: {failure}.", f"Reinstall it {CHOOSE_TORCH}"
        )
        return
    build = f"for CUDA {facts['cuda']}" if facts["cuda"] else "without CUDA"
    yield Finding(Level.OK, "torch", f"{facts['version']}, built {build}")
    for name, works, text in facts.get("devices", []):
        if works:
            yield Finding(Level.OK, "device", f"--gpu {name}: {text}")
        else:
            cure = f"If no other job holds it, install a torch that supports it, {CHOOSE_TORCH}"
            yield Finding(Level.FAULT, "device", f"--gpu {name} cannot compute: {text}", cure)
    if failure:
        cure = "Check the GPU's driver. Setting CUDA_VISIBLE_DEVICES to nothing hides the GPUs."
        yield Finding(Level.FAULT, "device", f"Trying the devices failed: {failure}.", cure)
    elif program := shutil.which("nvidia-smi"):
        yield _driver(program, facts)


def _driver(program: str, torch: dict[str, Any]) -> Finding:
    lines, failure = run(program, "--query-gpu=name,driver_version", "--format=csv,noheader")
    if failure or not lines:
        cure = "That is usual on a login node. On a machine with a GPU, reinstall its driver."
        return Finding(Level.NOTE, "NVIDIA", "nvidia-smi finds no GPU.", cure)
    found = "; ".join(line.replace(", ", " with driver ") for line in dict.fromkeys(lines))
    if torch["gpus"]:
        return Finding(Level.OK, "NVIDIA", found)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        cure = "Unset it or, under a scheduler, ask for a GPU."
        return Finding(Level.NOTE, "NVIDIA", f"{found}, hidden by CUDA_VISIBLE_DEVICES.", cure)
    if not torch["cuda"]:
        cure = f"Uninstall torch, and install a CUDA build {CHOOSE_TORCH}"
        return Finding(
            Level.FAULT, "NVIDIA", f"{found}, but this torch runs on the CPU only.", cure
        )
    cure = f"Update the driver, or install a torch for an older CUDA {CHOOSE_TORCH}"
    cause = torch["warning"] or "Check CUDA_VISIBLE_DEVICES too."
    return Finding(Level.FAULT, "NVIDIA", f"{found}, but torch cannot use it. {cause}", cure)


def extra(name: str) -> Iterator[Finding]:
    packages = EXTRAS[name]
    if missing_from(name):
        yield Finding(Level.NOTE, name, "Not installed.", _install(name))
    elif unmet := _unmet(list(packages)):
        yield Finding(Level.FAULT, name, unmet, _install(name))
    elif failure := probe(f"{PROBES}:imports", *packages.values())[1]:
        cure = f"Reinstall {', '.join(packages)}."
        if "torchvision" in failure:
            cure = (
                f"{_versions(['torchvision', 'torch'])} do not fit each other. "
                f"Uninstall both, and install them together {CHOOSE_TORCH}"
            )
        yield Finding(Level.FAULT, name, f"It does not load: {failure}.", cure)
    else:
        yield Finding(Level.OK, name, _versions(list(packages)))


def viewer() -> Iterator[Finding]:
    """Where there is no display, nothing that only the viewer needs is a fault."""
    level = Level.FAULT if has_display() else Level.NOTE
    if not find_spec("napari"):
        yield Finding(Level.NOTE, "gui", "Not installed, so there is no viewer.", _install("gui"))
    elif missing := missing_from("gui"):
        yield Finding(level, "gui", f"The viewer lacks {', '.join(missing)}.", _install("gui"))
    else:
        for finding in (*extra("gui"), *screen()):
            yield finding._replace(level=level) if finding.level == Level.FAULT else finding


def screen() -> Iterator[Finding]:
    facts, failure = probe(f"tomoloop.gui.probe:{'screen' if has_display() else 'binding'}")
    unloadable = facts.get("unloadable") or (failure if ".so" in (failure or "") else None)
    if unloadable and "platform" not in facts:
        cure = f"On Debian or Ubuntu: sudo apt-get install {QT_PACKAGES}"
        yield Finding(Level.FAULT, "Qt", f"A system library does not load: {unloadable}.", cure)
    elif "binding" not in facts:
        cure = "Reinstall PyQt6 or PySide6. If QT_API is set, it must be pyqt6 or pyside6."
        yield Finding(Level.FAULT, "Qt", f"No binding loads: {failure}.", cure)
    elif not has_display():
        cure = "The commands need none. For the viewer, use a desktop, VNC or `ssh -X`."
        yield Finding(Level.NOTE, "Qt", f"{facts['binding']}, but there is no display.", cure)
    elif "platform" not in facts:
        names = [n for n in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM") if n in os.environ]
        given = "".join(f"{name}={os.environ[name]}, " for name in names)
        cure = f"Check {given}and that you may use that screen. Over SSH, log in again with -X."
        yield Finding(Level.FAULT, "Qt", f"{facts['binding']} cannot open the display.", cure)
    else:
        yield Finding(Level.OK, "Qt", f"{facts['binding']}, on {facts['platform']}")
        yield _opengl(facts, failure)


def _opengl(facts: dict[str, Any], failure: str | None) -> Finding:
    if not facts.get("renderer"):
        cure = (
            "Install the graphics driver, or Mesa (on Debian or Ubuntu: libgl1-mesa-dri "
            "libglx-mesa0). Over SSH, use VNC or VirtualGL."
        )
        return Finding(
            Level.FAULT, "OpenGL", f"It does not start: {failure or 'no context'}.", cure
        )
    text = f"{facts['opengl']} on {facts['renderer']}"
    if facts["opengl"].startswith(("1.", "2.0")):
        cure = "napari needs 2.1. Update the graphics driver or, over SSH, use VNC or VirtualGL."
        return Finding(Level.FAULT, "OpenGL", text, cure)
    if any(name in facts["renderer"].lower() for name in SOFTWARE_RENDERERS):
        cure = "That draws on the CPU, so 3D views are slow. A graphics driver makes them quick."
        return Finding(Level.NOTE, "OpenGL", text, cure)
    return Finding(Level.OK, "OpenGL", text)


def cache() -> Iterator[Finding]:
    facts, failure = probe(f"{PROBES}:cache")
    if "models" not in facts:
        yield Finding(Level.FAULT, "models", f"The cache is unreadable: {failure}.", MOVE_CACHE)
        return
    text = f"{facts['models']} in {facts['folder']}"
    if failure:
        # A facility may well share its models read-only.
        level = Level.NOTE if facts["models"] else Level.FAULT
        yield Finding(level, "models", f"{text}, which is unwritable: {failure}.", MOVE_CACHE)
    else:
        text += f", {facts['free'] / 1e9:.1f} GB free"
        low = facts["free"] < ROOM_FOR_MODELS
        yield Finding(Level.NOTE if low else Level.OK, "models", text, MOVE_CACHE if low else "")


def _install(name: str = "") -> str:
    return "In your clone of tomoloop: pip install " + (f'".[{name}]"' if name else ".")


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _versions(packages: list[str]) -> str:
    return ", ".join(f"{package} {_version(package)}" for package in packages)


def _requirements() -> list[Requirement]:
    return [Requirement(line) for line in metadata.requires("tomoloop") or []]


def _unmet(packages: list[str]) -> str:
    """Says which of these are absent, or outside the versions that tomoloop declares."""
    names = set(map(canonicalize_name, packages))
    found = ((r, _version(r.name)) for r in _requirements() if canonicalize_name(r.name) in names)
    return " ".join(
        f"It needs {needed.name}{needed.specifier}, and finds {version or 'none'}."
        for needed, version in found
        if not (version and needed.specifier.contains(version, prereleases=True))
    )


CHECKS: list[Check] = [
    base,
    devices,
    viewer,
    *(partial(extra, name) for name in EXTRAS if name != "gui"),
    cache,
]
