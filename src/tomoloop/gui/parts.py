"""The parts of a workspace. Each is made when first used, since their imports take a second."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from tomoloop.gui.scene import Scene
from tomoloop.gui.standalone import Standalone
from tomoloop.gui.state import State
from tomoloop.settings.training import TaskSettings

if TYPE_CHECKING:
    from tomoloop.gui.annotator import Annotator
    from tomoloop.gui.boxes import BoxEditor
    from tomoloop.gui.comparison import Comparison
    from tomoloop.gui.denoising import Denoising
    from tomoloop.gui.importer import Importer
    from tomoloop.gui.model_library import ModelLibrary
    from tomoloop.gui.nuclei_painter import NucleiPainter
    from tomoloop.gui.picker import Picker
    from tomoloop.gui.results import Results
    from tomoloop.gui.review import Review
    from tomoloop.gui.training import Training


class Parts:
    def __init__(self, viewer: Any) -> None:
        self.viewer, self.state = viewer, State()
        self.scene = Scene(viewer, self.state)
        self._standalone: dict[type, Standalone] = {}

    def standalone(self, model: type[TaskSettings]) -> Standalone:
        if model not in self._standalone:
            self._standalone[model] = Standalone(self.state, self.viewer, model)
        return self._standalone[model]

    @cached_property
    def importer(self) -> "Importer":
        from tomoloop.gui.importer import Importer

        return Importer(self.state, self.scene)

    @cached_property
    def boxes(self) -> "BoxEditor":
        from tomoloop.gui.boxes import BoxEditor

        return BoxEditor(self.state, self.scene)

    @cached_property
    def results(self) -> "Results":
        from tomoloop.gui.results import Results

        return Results(self.state, self.scene)

    @cached_property
    def annotator(self) -> "Annotator":
        from tomoloop.gui.annotator import Annotator

        return Annotator(self.state, self.scene, self.boxes, self.results)

    @cached_property
    def training(self) -> "Training":
        from tomoloop.gui.training import Training

        return Training(self.state, self.scene, self.results)

    @cached_property
    def review(self) -> "Review":
        from tomoloop.gui.review import Review

        return Review(self.state, self.scene, self.results)

    @cached_property
    def picker(self) -> "Picker":
        from tomoloop.gui.picker import Picker

        return Picker(self.state, self.scene, self.results)

    @cached_property
    def library(self) -> "ModelLibrary":
        from tomoloop.gui.model_library import ModelLibrary

        return ModelLibrary(self.state, self.results)

    @cached_property
    def denoising(self) -> "Denoising":
        from tomoloop.gui.denoising import Denoising

        return Denoising(self.state)

    @cached_property
    def comparison(self) -> "Comparison":
        from tomoloop.gui.comparison import Comparison

        return Comparison(self.state, self.scene, self.denoising)

    @cached_property
    def nuclei_painter(self) -> "NucleiPainter":
        from tomoloop.gui.nuclei_painter import NucleiPainter
        from tomoloop.settings.images import NucleiSettings

        return NucleiPainter(self.standalone(NucleiSettings))
