"""The `tomoloop` command. Heavy imports wait until a command runs, so `--help` is quick."""

import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from tomoloop.cli import viewer
from tomoloop.errors import USER_ERRORS

app = App(
    name="tomoloop",
    help="Train 3D networks on cryo-electron tomograms. With no command, open napari.",
    default_parameter=Parameter(negative=()),
    default_command=viewer.view,
    help_format="markdown",
    suppress_keyboard_interrupt=False,
)
# Named, not imported: building their flags takes half of the time that `--help` would.
COMMANDS = {
    "demo": ("viewer:demo", "Open a simulated, labelled tomogram, ready to train on."),
    "extract": ("commands:extract", "Cut tomograms and their labels into a training set."),
    "train": ("commands:train", "Train a segmentation network on training sets."),
    "segment": ("commands:segment", "Segment tomograms with a trained model."),
    "evaluate": ("commands:evaluate", "Score segmentations against reference labels."),
    "pick": ("commands:pick", "Turn segmentations into particle coordinates."),
    "train-denoiser": ("commands:train_denoiser", "Train a denoiser, which may fill the wedge."),
    "denoise": ("commands:denoise", "Denoise tomograms with your own model, or a general one."),
    "distill": ("commands:distill", "Train one general denoiser from raw and denoised tomograms."),
    "submit": ("submit:submit", "Send training, or an array of prediction jobs, to SLURM."),
    "curves": ("commands:curves", "Write the curves of runs, even running ones, as CSV and PNG."),
    "list": ("library:list_models", "List easymode's published models and your own."),
    "download": ("library:download", "Download models, to use them offline."),
    "add": ("library:add", "Keep a copy of your own model in the library."),
    "set": ("library:set_preferences", "Choose where the library keeps its models."),
    "doctor": ("doctor:doctor", "Check the installation, and say how to mend each problem."),
    "nuclei": ("other_tasks:nuclei", "Outline and type the nuclei in 2D images."),
    "patches": ("other_tasks:patches", "Classify image patches."),
    "neurons": ("other_tasks:neurons", "Classify neuron morphologies."),
}
for order, (name, (where, text)) in enumerate(COMMANDS.items()):
    app.command(f"tomoloop.cli.{where}", name=name, help=text, sort_key=order)
app.register_install_completion_command(help="Make Tab complete commands and flags in your shell.")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        status: int = app(arguments, result_action="return_int_as_exit_code_else_zero")
    except USER_ERRORS as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return status
