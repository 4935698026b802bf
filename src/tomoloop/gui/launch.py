"""Starting napari with the panel open."""

from collections.abc import Sequence
from pathlib import Path

import napari


def launch(paths: Sequence[Path]) -> None:
    viewer = napari.Viewer(title="tomoloop")
    _, panel = viewer.window.add_plugin_dock_widget("tomoloop", "All steps")
    panel.open(paths)
    napari.run()
