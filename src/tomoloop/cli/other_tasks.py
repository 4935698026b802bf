"""The commands for nuclei, patches and neurons."""

from importlib import import_module
from typing import Any

from cyclopts import App

from tomoloop.cli.flags import command
from tomoloop.settings import Settings, images
from tomoloop.settings import neurons as graphs

# For each command, its settings and the module under `tasks` that has its job.
JOBS: dict[str, tuple[type[Settings], str]] = {
    "nuclei train": (images.NucleiSettings, "train"),
    "nuclei predict": (images.NucleiPredictSettings, "predict"),
    "nuclei evaluate": (images.NucleiEvaluateSettings, "evaluate"),
    "patches train": (images.PatchSettings, "train"),
    "patches predict": (images.PatchPredictSettings, "predict"),
    "patches evaluate": (images.PatchEvaluateSettings, "predict"),
    "neurons train": (graphs.NeuronSettings, "train"),
    "neurons cross-validate": (graphs.CrossValidateSettings, "train"),
    "neurons predict": (graphs.NeuronPredictSettings, "predict"),
    "neurons evaluate": (graphs.NeuronEvaluateSettings, "predict"),
}


def _group(task: str) -> App:
    group = App(name=task)
    for position, (words, (model, module)) in enumerate(JOBS.items()):
        if (verb := words.removeprefix(f"{task} ")) != words:
            perform = _command(task, verb, model, module)
            group.command(perform, name=verb, help=model.__doc__, sort_key=position)
    return group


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


nuclei, patches, neurons = map(_group, ("nuclei", "patches", "neurons"))
