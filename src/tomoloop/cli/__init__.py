"""The `tomoloop` command. Heavy imports wait until a command runs, so `--help` is quick."""

import os
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from tomoloop.cli import commands, viewer
from tomoloop.errors import USER_ERRORS

app = App(
    name="tomoloop",
    help="Train 3D networks on cryo-electron tomograms. With no command, open napari.",
    default_parameter=Parameter(negative=()),
    default_command=viewer.view,
    help_format="markdown",
    suppress_keyboard_interrupt=False,
)
for order, command in enumerate(
    (viewer.demo, commands.extract, commands.train, commands.segment, commands.evaluate)
):
    app.command(command, sort_key=order)


def main(arguments: Sequence[str] | None = None) -> int:
    # Huge pages for torch's large tensors save a sixth of `segment`'s time. Only Linux reads this.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        status: int = app(arguments, result_action="return_int_as_exit_code_else_zero")
    except USER_ERRORS as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return status
