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
    from tomoloop.cli.terminal import show
    from tomoloop.tasks.segment.extract import extract

    show(extract(settings))
    return 0


@command(TrainSettings)
def train(settings: TrainSettings) -> int:
    from tomoloop.cli.terminal import show_training
    from tomoloop.tasks.segment.train import train

    return show_training(lambda stop: train(settings, stop))


@command(SegmentSettings, positional="features")
def segment(settings: SegmentSettings) -> int:
    from tomoloop.cli.terminal import show_batch
    from tomoloop.tasks.segment.predict import segment

    return show_batch(segment(settings))


@command(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> int:
    from tomoloop.cli.terminal import print_scores, show
    from tomoloop.tasks.segment.evaluate import evaluate

    print_scores(show(evaluate(settings)), settings.output)
    return 0


@command(PickSettings, positional="feature")
def pick(settings: PickSettings) -> int:
    from tomoloop.cli.terminal import show_batch
    from tomoloop.tasks.pick import pick

    return show_batch(pick(settings))


@command(DenoiserSettings)
def train_denoiser(settings: DenoiserSettings) -> int:
    from tomoloop.cli.terminal import show_training
    from tomoloop.tasks.denoise.train import train_denoiser

    return show_training(lambda stop: train_denoiser(settings, stop))


@command(DenoiseSettings)
def denoise(settings: DenoiseSettings) -> int:
    from tomoloop.cli.terminal import show_batch
    from tomoloop.tasks.denoise.predict import denoise

    return show_batch(denoise(settings))


@command(DistillSettings)
def distill(settings: DistillSettings) -> int:
    from tomoloop.cli.terminal import show_training
    from tomoloop.tasks.denoise.train import distill

    return show_training(lambda stop: distill(settings, stop))


def curves(*runs: Path, output: Path = Path("curves")) -> None:
    """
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
