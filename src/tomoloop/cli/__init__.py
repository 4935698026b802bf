"""The `tomoloop` command. Heavy imports wait until a command runs, so `--help` is quick."""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, Parameter

from tomoloop.cli import commands, library, other_tasks, submit, viewer
from tomoloop.cli.doctor import doctor
from tomoloop.errors import USER_ERRORS

app = App(
    name="tomoloop",
    help="Train 3D networks on cryo-electron tomograms. With no command, open napari.",
    default_parameter=Parameter(negative=()),
    default_command=viewer.view,
    help_format="markdown",
    suppress_keyboard_interrupt=False,
)
COMMANDS: dict[str, Callable[..., object]] = {
    "demo": viewer.demo,
    "extract": commands.extract,
    "train": commands.train,
    "segment": commands.segment,
    "evaluate": commands.evaluate,
    "pick": commands.pick,
    "train-denoiser": commands.train_denoiser,
    "denoise": commands.denoise,
    "distill": commands.distill,
    "submit": submit.submit,
    "curves": commands.curves,
    "list": library.list_models,
    "download": library.download,
    "add": library.add,
    "set": library.set_preferences,
    "doctor": doctor,
}
for order, (name, command) in enumerate(COMMANDS.items()):
    app.command(command, name=name, sort_key=order)
other_tasks.add_to(app, len(COMMANDS))
app.register_install_completion_command(help="Make Tab complete commands and flags in your shell.")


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
