"""The commands that open napari."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tomoloop.cli.installation import has_display, missing_from
from tomoloop.errors import TomoloopError


# With hyphens allowed, a mistyped command is blamed for the error, and not its flags.
def view(*paths: Annotated[Path, Parameter(allow_leading_hyphen=True)]) -> int:
    """Open napari with tomoloop's panel.

    Parameters
    ----------
    paths
        Tomograms, folders of them, or one project.
    """
    for path in paths:
        if not path.exists():
            raise TomoloopError(f"{path} is neither a command nor a file. See `tomoloop --help`.")
    if obstacle := _obstacle():
        raise TomoloopError(
            f"{obstacle} See `tomoloop --help` for the commands that need no viewer."
        )
    from tomoloop.gui.launch import launch

    launch(paths)
    return 0


def demo(
    *, headless: bool = False, output: Path = Path("tomoloop-demo"), minutes: float = 1
) -> int:
    """
    Parameters
    ----------
    headless
        Train, segment and draw the result without napari, as happens where it cannot open.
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
    if not headless:
        if not (obstacle := _obstacle()):
            return view(output)
        print(f"{obstacle} The demo runs headless.")
    from tomoloop.tasks.demo import run_demo

    return show_training(lambda stop: run_demo(output, minutes, stop))


def _obstacle() -> str | None:
    """Why napari cannot open, if it cannot."""
    if missing := missing_from("gui"):
        return f'The viewer lacks {", ".join(missing)}. Install tomoloop with its "gui" extra.'
    return None if has_display() else "There is no display for napari."
