"""The headless commands. Each returns its exit status."""

from pathlib import Path

from tomoloop.cli.flags import command
from tomoloop.settings import (
    DenoiserSettings,
    DenoiseSettings,
    DistillSettings,
    EvaluateSettings,
    ExtractSettings,
    PickSettings,
    SegmentSettings,
    TrainSettings,
)


@command(ExtractSettings)
def extract(settings: ExtractSettings) -> int:
    """Cut tomograms and their labels into a training set."""
    from tomoloop.cli.terminal import show
    from tomoloop.tasks.segment.extract import extract

    show(extract(settings))
    return 0


@command(TrainSettings)
def train(settings: TrainSettings) -> int:
    """Train a segmentation network on training sets."""
    from tomoloop.cli.terminal import show_training
    from tomoloop.tasks.segment.train import train

    return show_training(lambda stop: train(settings, stop))


@command(SegmentSettings, positional="features")
def segment(settings: SegmentSettings) -> int:
    """Segment tomograms with a trained model."""
    from tomoloop.cli.terminal import show_batch
    from tomoloop.tasks.segment.predict import segment

    return show_batch(segment(settings))


@command(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> int:
    """Score segmentations against reference labels."""
    from tomoloop.cli.terminal import print_scores, show
    from tomoloop.tasks.segment.evaluate import evaluate

    print_scores(show(evaluate(settings)), settings.output)
    return 0


@command(PickSettings, positional="feature")
def pick(settings: PickSettings) -> int:
    """Turn segmentations into particle coordinates."""
    from tomoloop.cli.terminal import show_batch
    from tomoloop.tasks.pick import pick

    return show_batch(pick(settings))


@command(DenoiserSettings)
def train_denoiser(settings: DenoiserSettings) -> int:
    """Train a denoiser, which may also fill the missing wedge, on your tomograms."""
    from tomoloop.cli.terminal import show_training
    from tomoloop.tasks.denoise.train import train_denoiser

    return show_training(lambda stop: train_denoiser(settings, stop))


@command(DenoiseSettings)
def denoise(settings: DenoiseSettings) -> int:
    """Denoise tomograms with your own model, or a general one."""
    from tomoloop.cli.terminal import show_batch
    from tomoloop.tasks.denoise.predict import denoise

    return show_batch(denoise(settings))


@command(DistillSettings)
def distill(settings: DistillSettings) -> int:
    """Train one general denoiser from raw and denoised tomograms."""
    from tomoloop.cli.terminal import show_training
    from tomoloop.tasks.denoise.train import distill

    return show_training(lambda stop: distill(settings, stop))


def curves(*runs: Path, output: Path = Path("curves")) -> None:
    """Write the curves of runs, which may still be going on, as CSV and PNG.

    Parameters
    ----------
    runs
        Run folders.
    output
        The name of both files, without its ending.
    """
    from tomoloop.io.curves import write_curves
    from tomoloop.io.runs import read_log

    logs = {str(run): read_log(run) for run in runs or [Path()]}
    print("Wrote {} and {}".format(*write_curves(logs, output)))
