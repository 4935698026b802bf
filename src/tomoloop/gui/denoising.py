"""Training denoisers on the project, and making their results flavours of its tomograms."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.events import Epoch, Event, Finished, Job, Written
from tomoloop.gui.jobs import Work
from tomoloop.gui.runs import VIEWER_DEFAULTS, RunControl
from tomoloop.gui.state import TASK, State
from tomoloop.io.documents import read_settings
from tomoloop.io.library import DENOISERS
from tomoloop.io.models import find_weights, read_model, write_model
from tomoloop.io.project import halves
from tomoloop.io.runs import RunFolder
from tomoloop.settings import DenoiserSettings, DenoiseSettings, DistillSettings
from tomoloop.tasks.steering import Steering

GENERAL = {name: method for method, name in DENOISERS.items()}

Training = DenoiserSettings | DistillSettings


class Denoising(RunControl):
    """A result is the flavour that has its model's name."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.options: dict[str, Any] = {}
        self.training: str | None = None
        self._chosen: str | None = None

    @property
    def own(self) -> list[str]:
        saved = self.state.project.runs("denoisers") if self.state.project else []
        return list(dict.fromkeys([*saved, *filter(None, [self.training])]))

    @property
    def model(self) -> str:
        own = self.own
        if self._chosen and self._chosen in (*own, *GENERAL):
            return self._chosen
        return own[-1] if own else DENOISERS["n2n"]

    def choose(self, model: str) -> None:
        self._chosen = model
        self.state.select()

    def sync(self) -> None:
        self.show_saved(self._folder(self.model) if self.model in self.own else None)

    def add_halves(self, even: Sequence[Path], odd: Sequence[Path]) -> None:
        project = self.state.open_near(even[0])

        def start() -> Job[Any]:
            from tomoloop.tasks.denoise.project import find_wholes

            return find_wholes(project, even, odd)

        def done(wholes: Any) -> None:
            self.state.update(halves.with_halves(project, wholes))

        self.state.start_task(Work("Adding halves", start, done))

    def import_model(self, path: Path) -> None:
        card, arrays = read_model(path)
        card.require("denoise")
        name = self._unused(re.sub(r"[^\w-]", "_", find_weights(path).stem))
        write_model(RunFolder(self._folder(name), name).weights, card, arrays)
        self.choose(name)

    def folders(self) -> list[Path]:
        return list(map(self._folder, self.own))

    def training_settings(
        self, options: dict[str, Any], method: str, teacher: str | None
    ) -> Training:
        """With a `teacher`, the method is to distil that flavour."""
        title = options.get("title") or self._unused(method, numbered=True)
        if title not in self.own and title != self._unused(title):
            raise TomoloopError(f"A flavour is already called {title}. Choose another --title.")
        return self._parse({**options, "method": method, "title": title}, teacher, VIEWER_DEFAULTS)

    def _parse(
        self,
        values: dict[str, Any],
        teacher: str | None,
        defaults: dict[str, Any],
        whole: bool = False,
    ) -> Training:
        model = DistillSettings if teacher else DenoiserSettings
        inputs = halves.denoiser_inputs(self.state.current()[0], teacher, whole)
        values = {**values, **inputs, "output": self._folder(values["title"])}
        return model.parse({k: v for k, v in values.items() if k in model.model_fields}, defaults)

    def builder(self, settings: Training) -> Callable[[], Job[Any]]:
        def build() -> Job[Any]:
            from tomoloop.tasks.denoise.project import trainer_for

            return trainer_for(settings)

        return build

    def resume(self, title: str | None, changes: dict[str, Any]) -> None:
        project, title = self.state.current()[0], title or self.model
        saved = read_settings(RunFolder(self._folder(title), title).settings)
        targets = {Path(target).parts[-2:] for target in saved.get("targets", [])}
        teachers = (
            name
            for entry in project.document.tomograms
            for name, link in entry.flavours.items()
            if project.resolve(link).parts[-2:] in targets
        )
        teacher = next(teachers, None)
        if "targets" in saved and teacher is None:
            raise TomoloopError(f"The flavour that {title} learned from is gone. Train anew.")
        self.train(
            self._parse(
                {"title": title, "resume": True, **changes}, teacher, {}, bool(saved.get("data"))
            )
        )

    def settings(self) -> DenoiseSettings:
        """How the chosen model is run."""
        project, model = self.state.current()[0], self.model
        source = {"model": self._folder(model)} if model in self.own else {"method": GENERAL[model]}
        output = project.folder / "denoised" / model
        return DenoiseSettings.parse({**self.options, **source, "output": output})

    def denoise(self, whole_project: bool = False) -> None:
        project, model, settings = self.state.current()[0], self.model, self.settings()
        if model == self.training:
            raise TomoloopError("This denoiser is still learning. Stop it first.")
        names = self.state.names(whole_project)

        def start() -> Job[Any]:
            from tomoloop.tasks.denoise.project import denoise_project

            return denoise_project(project, names, settings)

        def on_event(event: Event) -> None:
            if isinstance(event, Written):
                self._set_flavour([event.name], model, event.paths[0])
                self.state.say(f"{event.name} has the flavour {model}.")

        self.state.start_task(Work("Denoising", start, on_event=on_event))

    def on_end(self) -> None:
        self.training = None
        super().on_end()

    def on_done(self, finished: Finished) -> None:
        super().on_done(finished)
        if finished.completed and self.model == finished.folder.name and not self.state.jobs[TASK]:
            self.denoise()

    def train(self, settings: Training) -> None:
        project, _ = self.state.current()

        def start(steering: Steering) -> Job[Finished]:
            from tomoloop.tasks.denoise.project import train_in_project

            return train_in_project(project, settings, steering)

        self.launch(settings, start)
        self.training = settings.title
        self.choose(settings.title)

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        # What its earlier weights made is no longer its result. A run that is refused keeps it.
        outdated = [e.name for e in self.state.document.tomograms if self.training in e.flavours]
        if outdated and isinstance(event, Epoch | Finished):
            self._set_flavour(outdated, str(self.training), None)

    def _set_flavour(self, names: Sequence[str], flavour: str, path: Path | None) -> None:
        project, document = self.state.current()[0], self.state.document
        for name in names:
            others = {k: v for k, v in document.tomogram(name).flavours.items() if k != flavour}
            new = {flavour: project.link(path)} if path else {}
            document = document.with_tomogram(name, flavours=others | new)
        self.state.update(document)

    def _folder(self, model: str) -> Path:
        return self.state.current()[0].run_folder(model, "denoisers")

    def _unused(self, stem: str, numbered: bool = False) -> str:
        flavours = (name for entry in self.state.document.tomograms for name in entry.flavours)
        taken = {
            name.casefold() for name in (*self.own, *GENERAL, *flavours, *halves.HALVES, "main")
        }
        names = itertools.chain(
            [] if numbered else [stem], (f"{stem}_{n}" for n in itertools.count(1))
        )
        return next(name for name in names if name.casefold() not in taken)
