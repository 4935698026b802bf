"""One workspace for each viewer. It outlives the docks, which napari rebuilds when reopened."""

import atexit
from collections.abc import Callable
from typing import Any

from qtpy.QtWidgets import QApplication

from tomoloop.gui.parts import Parts

_WORKSPACES: dict[int, "Workspace"] = {}


class Workspace(Parts):
    def __init__(self, viewer: Any) -> None:
        super().__init__(viewer)
        state = self.state
        state.edited.connect(self._sync)
        viewer.layers.events.inserted.connect(state.touch)
        viewer.layers.events.removed.connect(state.touch)
        for key, action in self.shortcuts().items():
            viewer.bind_key(key, lambda _, action=action: state.act(action), overwrite=True)

    @classmethod
    def of(cls, viewer: Any) -> "Workspace":
        # Plugins are handed a proxy, whose layers are never the same object twice.
        viewer = getattr(viewer, "__wrapped__", viewer)
        if id(viewer) not in _WORKSPACES:
            workspace = _WORKSPACES[id(viewer)] = cls(viewer)
            viewer.window.main_menu.destroyed.connect(workspace.close)
            QApplication.instance().aboutToQuit.connect(workspace.close)
        return _WORKSPACES[id(viewer)]

    def shortcuts(self) -> dict[str, Callable[[], object]]:
        return {
            "Q": lambda: self.annotator.use_brush("paint"),
            "W": lambda: self.annotator.use_boxes("slice"),
            "D": lambda: self.annotator.use_boxes("background"),
            "A": lambda: self.annotator.accept(),
            "N": lambda: self.annotator.next_suggestion(),
            "G": lambda: self.annotator.mark_background(),
            "Delete": lambda: self.boxes.delete(),
            "PageDown": lambda: self.state.step(1),
            "PageUp": lambda: self.state.step(-1),
        }

    def next_step(self) -> tuple[str, str]:
        """The page to go to, and what to do there."""
        project, entry, document = self.state.project, self.state.entry, self.state.document
        if not (project and entry):
            return "Data", "Add tomograms, or try the simulated sample."
        if self.scene.volume is None:
            return "Data", "This tomogram cannot be read. Relink it, or choose another."
        if self.denoising.running:
            return "Denoise", "The denoiser is learning. Its preview is right of the line."
        if self.training.running:
            return "Annotate", "Keep painting where the overlay is wrong: it learns as you go."
        if self.results.run:
            if not self.results.files(entry):
                return "Predict", "Segment this tomogram."
            return "Review", "Review the result. Correct mistakes, then train again."
        if not document.features:
            return "Annotate", "Name a feature that you want to segment."
        if not (document.training_sets or any(e.boxes for e in document.tomograms)):
            return "Annotate", "Click to place a slice box (W) on the feature."
        if not (
            document.training_sets or any(project.paint(e).is_painted for e in document.tomograms)
        ):
            return "Annotate", "Paint (Q) all of the feature inside the box."
        return "Train", "Press Train. You can go on annotating while it learns."

    @property
    def closed(self) -> bool:
        return _WORKSPACES.get(id(self.viewer)) is not self

    def close(self) -> None:
        """Stop the jobs and save. A run that is stopped here can be resumed."""
        if not self.closed:
            del _WORKSPACES[id(self.viewer)]
            self.state.close()

    def _sync(self) -> None:
        if self.state.project is None:
            return
        for part in (
            self.scene,
            self.boxes,
            self.annotator,
            self.results,
            self.review,
            self.picker,
            self.training,
            self.denoising,
            self.comparison,
        ):
            self.state.attempt(part.sync)


@atexit.register
def _close_all() -> None:
    for workspace in list(_WORKSPACES.values()):
        workspace.close()
