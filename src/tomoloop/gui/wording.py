"""What the viewer calls the engine's settings."""

import re

LABELS = {
    "override_header_apix": "Voxel size",
    "apix": "Model voxel size",
    "arch": "Network",
    "bce": "Cross-entropy",
    "gpu": "Device",
    "size": "Crop size",
    "output": "Output folder",
    "tta": "Orientations",
    "lr_start": "Learning rate",
    "lr_end": "Final rate",
    "xla": "Compile",
    "tilt_apix": "Tilt pixel (Å)",
    "weights": "Start from",
    "aug_flip": "All flips",
    "aug_rot90": "Right angles",
    "aug_rot_xy": "Turn",
    "aug_rot_xz_yz": "Tilt",
    "aug_mixup": "Empty box",
    "aug_flavourmix": "Flavours",
    "lr_unfrozen": "Unfrozen rate",
    "smtp_server": "SMTP server",
    "smtp_user": "SMTP user",
    "email": "E-mail",
    "email_every": "E-mail every",
    "iter": "Iterations",
    "cs": "Cs (mm)",
    "defocus": "Defocus (Å)",
    "voltage": "Voltage (kV)",
    "rotate_x": "Turn about x",
}


def label_of(setting: str) -> str:
    return LABELS.get(setting, setting.removeprefix("aug_").replace("_", " ").capitalize())


def in_viewer_words(message: str) -> str:
    """The engine's messages name flags; here they name the field."""
    return re.sub(
        r"(?<!\S)--([a-z][a-z-]*)", lambda m: f"“{label_of(m[1].replace('-', '_'))}”", message
    )
