"""The commands that open napari."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from tomoloop.errors import TomoloopError


def view(*paths: Path) -> int:
    """Open napari with tomoloop's panel.

    Parameters
    ----------
    paths
        Tomograms, folders of them, or one project.
    """
    for path in paths:
        if not path.exists():
            raise TomoloopError(f"{path} is neither a command nor a file. See `tomoloop --help`.")
    if not _has_display():
        raise TomoloopError("There is no display for napari. See `tomoloop --help` for commands.")
    if not find_spec("napari"):
        raise TomoloopError('The viewer is not installed. Install tomoloop with its "gui" extra.')
    from tomoloop.gui.launch import launch

    launch(paths)
    return 0


def demo(
    *, headless: bool = False, output: Path = Path("tomoloop-demo"), minutes: float = 1
) -> int:
    """Open a simulated, labelled tomogram, ready to train on.

    Parameters
    ----------
    headless
        Train, segment and draw the result without napari, as happens where there is no display.
    output
        The folder of the demo's project.
    minutes
        How long the headless demo trains.
    """
    from tomoloop.cli.terminal import show, show_training
    from tomoloop.io.project.folder import is_project
    from tomoloop.tasks.sample import create_sample_project

    if not is_project(output):
        if output.exists() and (output.is_file() or any(output.iterdir())):
            raise TomoloopError(f"{output} holds other files. Choose another --output.")
        show(create_sample_project(output, labelled=True))
    if not headless and _has_display():
        return view(output)
    from tomoloop.tasks.demo import run_demo

    return show_training(lambda stop: run_demo(output, minutes, stop))


def _has_display() -> bool:
    on_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.platform != "linux" or bool(on_screen)
