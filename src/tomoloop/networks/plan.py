"""Fitting a size of U-Net to the data: how deep to go along each axis, and on what crops."""

import math
from dataclasses import dataclass

import numpy as np

from tomoloop.geometry import Shape, Vector, as_shape
from tomoloop.settings.networks import Level, ResidualSpec, UNetSpec

# With fewer cells along an axis, a convolution meets only the crop's border in training,
# and fails on the inside of a volume.
MIN_CELLS = 4
THIN_DEPTH = 8


@dataclass(frozen=True)
class Preset:
    widths: tuple[int, ...]
    encoder_blocks: tuple[int, ...]
    decoder_blocks: tuple[int, ...]
    crop: Shape
    batch_size: int


PRESETS = {
    "small": Preset((16, 32, 64, 96), (0, 2, 1, 1), (1, 1, 1, 0), (32, 64, 64), 4),
    "medium": Preset((32, 64, 96, 128), (1, 2, 2, 2), (1, 1, 1, 0), (48, 96, 96), 4),
    "large": Preset((48, 96, 160, 256, 320), (2, 2, 2, 2, 1), (2, 1, 1, 1, 0), (64, 128, 128), 4),
}
EASYMODE_NETWORKS = {
    "unet-membrain-groupnorm": ResidualSpec(widths=(32, 64, 128, 256, 512, 1024), norm="group"),
    "unet-membrain-groupnorm-lite": ResidualSpec(widths=(32, 64, 128, 256, 512), norm="group"),
    "unet-membrain": ResidualSpec(widths=(32, 64, 128, 256, 512, 1024), norm="batch"),
    "unet-easymode": ResidualSpec(widths=(32, 64, 128, 256), norm="group"),
}
DEFAULT_FOR_DEVICE = {"cpu": "small", "mps": "medium", "cuda": "large"}


DENOISER_PRESETS = {
    "small": Preset((16, 32, 64), (0, 2, 2), (1, 1, 0), (48, 48, 48), 4),
    "medium": Preset((32, 64, 96, 128), (1, 2, 2, 2), (2, 1, 1, 0), (64, 64, 64), 4),
    "large": Preset((64, 96, 160, 256), (2, 2, 2, 2), (2, 2, 1, 0), (96, 96, 96), 4),
}


def resolve(arch: str, device_type: str) -> str:
    return DEFAULT_FOR_DEVICE[device_type] if arch == "auto" else arch


def plan_denoiser(
    arch: str, crop: Shape | None, smallest: Shape, spec: UNetSpec | ResidualSpec | None, cube: bool
) -> tuple[str, Shape, UNetSpec | ResidualSpec]:
    """`smallest` is the least extent of the tomograms along each axis."""
    preset = DENOISER_PRESETS.get(arch)
    usual = preset.crop if preset else (64, 64, 64)
    crop = crop or as_shape(np.minimum(usual, min(smallest) if cube else smallest))
    if spec is None and preset:
        spec = plan_unet(preset, crop, (1, 1, 1), 1)
    spec = spec or EASYMODE_NETWORKS[arch].model_copy(update={"denoiser": True})
    return arch, fit_crop(crop, spec), spec


def default_crop(preset: Preset, box: Shape, voxel_size: Vector) -> Shape:
    """Thin or coarsely sliced data get shallower crops, and wider ones in exchange."""
    depth = min(box[0], max(THIN_DEPTH, preset.crop[0] * min(1, voxel_size[2] / voxel_size[0])))
    if box[0] < 32 and 4 * box[0] <= min(box[1:]):
        depth = min(depth, THIN_DEPTH)
    edge = min(*box[1:], round(math.sqrt(math.prod(preset.crop) / max(depth, THIN_DEPTH / 2))))
    return as_shape((round(depth), edge, edge))


def default_batch_size(arch: str, crop: Shape) -> int:
    if arch not in PRESETS:
        return 2  # easymode's networks take some 4 kB for each voxel.
    voxels = PRESETS[arch].batch_size * math.prod(PRESETS[arch].crop)
    return int(np.clip(round(voxels / math.prod(crop)), 2, 16))


def plan_unet(preset: Preset, crop: Shape, voxel_size: Vector, out_channels: int) -> UNetSpec:
    """Halve an axis only while the crop has room, and its cells are no coarser than the others."""
    # y and x are treated alike, since augmentation exchanges them.
    cells = np.array([crop[0], min(crop[1:]), min(crop[1:])])
    spacing = np.array([voxel_size[0], voxel_size[2], voxel_size[2]], float)
    levels: list[Level] = []
    for width, encoder, decoder in zip(
        preset.widths, preset.encoder_blocks, preset.decoder_blocks, strict=True
    ):
        halve = (cells >= 2 * MIN_CELLS) & (spacing < 1.5 * spacing[2])
        if levels and not halve.any():
            break
        stride = np.where(halve, 2, 1)
        cells, spacing = cells // stride, spacing * stride
        comparable = np.abs(np.log2(spacing / spacing[2])) < 1.5
        kernel = np.where((cells >= MIN_CELLS) & comparable, 3, 1)
        levels.append(
            Level.model_validate(
                {
                    "width": width,
                    "stride": stride.tolist(),
                    "kernel": kernel.tolist(),
                    "encoder_blocks": encoder,
                    "decoder_blocks": decoder,
                }
            )
        )
    return UNetSpec(out_channels=out_channels, levels=tuple(levels))


def fit_crop(crop: Shape, spec: UNetSpec | ResidualSpec) -> Shape:
    """The nearest crop, rounding down, that the network can train on."""
    if isinstance(spec, ResidualSpec):
        multiple = 2 ** (len(spec.widths) - 1)
        return as_shape(max(1, n // multiple) * multiple for n in crop)
    steps = np.cumprod([level.stride for level in spec.levels], axis=0)
    convolved = np.array([level.kernel for level in spec.levels]) > 1
    smallest = (steps * np.where(convolved, MIN_CELLS, 1)).max(0)
    return as_shape(np.maximum(crop // steps[-1], -(-smallest // steps[-1])) * steps[-1])
