"""The layers that a task without a project has on show."""

from typing import Any

from tomoloop.gui.layers import remove_layer


class Exhibit:
    def __init__(self, viewer: Any) -> None:
        self.viewer = viewer
        self._layers: list[Any] = []
        self._results = False

    def show(self, *layers: Any, results: bool = True) -> None:
        """In place of those that it showed before."""
        self._remove_layers()
        self.viewer.dims.ndisplay = layers[0].ndim
        self._layers, self._results = [self.viewer.add_layer(layer) for layer in layers], results
        self.viewer.reset_view()

    def remove_results(self) -> None:
        if self._results:
            self._remove_layers()

    def _remove_layers(self) -> None:
        while self._layers:
            remove_layer(self.viewer, self._layers.pop())
