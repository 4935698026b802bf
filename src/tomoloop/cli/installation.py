"""What is installed and whether there is a display, found without importing anything heavy."""

import os
import sys
from importlib.util import find_spec

# For each extra, its packages and the modules that they provide. Any Qt binding will do for gui.
EXTRAS = {
    "gui": {
        "napari": "napari",
        "pyqtgraph": "pyqtgraph",
        "qtpy": "qtpy",
        "scikit-image": "skimage",
        "superqt": "superqt",
    },
    "encoders": {"segmentation-models-pytorch": "segmentation_models_pytorch", "timm": "timm"},
    "neurons": {"morphio": "morphio", "torch-geometric": "torch_geometric"},
    "slurm": {"submitit": "submitit"},
    "zarr": {"zarr": "zarr"},
}
BINDINGS = ("PyQt6", "PySide6", "PyQt5")


def missing_from(extra: str) -> list[str]:
    missing = [package for package, module in EXTRAS[extra].items() if not find_spec(module)]
    if extra == "gui" and not any(map(find_spec, BINDINGS)):
        missing.append("a Qt binding")
    return missing


def has_display() -> bool:
    on_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.platform != "linux" or bool(on_screen)
