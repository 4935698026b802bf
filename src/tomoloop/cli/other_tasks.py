"""The commands for nuclei, patches and neurons."""

from importlib import import_module
from typing import Any

from cyclopts import App

from tomoloop.cli.flags import command
from tomoloop.settings import Settings, images, neurons

ABOUT = {
    "nuclei": "Outline and type the nuclei in 2D images.",
    "patches": "Classify image patches.",
    "neurons": "Classify neuron morphologies.",
}
# For each command, its settings and the module under `tasks` that has its job.
JOBS: dict[str, tuple[type[Settings], str]] = {
    "nuclei train": (images.NucleiSettings, "train"),
    "nuclei predict": (images.NucleiPredictSettings, "predict"),
    "nuclei evaluate": (images.NucleiEvaluateSettings, "evaluate"),
    "patches train": (images.PatchSettings, "train"),
    "patches predict": (images.PatchPredictSettings, "predict"),
    "patches evaluate": (images.PatchEvaluateSettings, "predict"),
    "neurons train": (neurons.NeuronSettings, "train"),
    "neurons cross-validate": (neurons.CrossValidateSettings, "train"),
    "neurons predict": (neurons.NeuronPredictSettings, "predict"),
    "neurons evaluate": (neurons.NeuronEvaluateSettings, "predict"),
}


def add_to(app: App, order: int) -> None:
    for task, text in ABOUT.items():
        app.command(App(name=task, help=text, sort_key=order))
    for position, (words, (model, module)) in enumerate(JOBS.items()):
        task, verb = words.split()
        app[task].command(
            _command(task, verb, model, module), name=verb, help=model.__doc__, sort_key=position
        )


def _command(task: str, verb: str, model: type[Settings], module: str) -> Any:
    @command(model)
    def perform(settings: Settings) -> int:
        from tomoloop.cli import terminal

        job = getattr(import_module(f"tomoloop.tasks.{task}.{module}"), verb.replace("-", "_"))
        if verb == "train":
            return terminal.show_training(lambda stop: job(settings, stop))
        if verb == "predict":
            return terminal.show_batch(job(settings))
        terminal.print_table(terminal.show(job(settings)))
        return 0

    return perform
