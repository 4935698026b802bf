"""Fitting a network to the data: how deep to go along each axis, and on what crops."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Shape, Vector, as_shape, format_shape
from tomoloop.settings.design import DesignSettings
from tomoloop.settings.networks import EncoderSpec, Level, ResidualSpec, Spec, UNetSpec

# With fewer cells along an axis, a convolution meets only the crop's border in training,
# and fails on the inside of a volume.
MIN_CELLS = 4
THIN_DEPTH = 8
WIDEST = 1024


@dataclass(frozen=True)
class Preset:
    widths: tuple[int, ...]
    encoder_blocks: tuple[int, ...]
    decoder_blocks: tuple[int, ...]
    crop: Shape
    batch_size: int

    def resized(self, depth: int | None, filters: int | None) -> "Preset":
        """Further levels are like the last, and half as wide again."""
        levels, last = range(depth or len(self.widths)), len(self.widths) - 1
        gain = (filters or self.widths[0]) / self.widths[0]
        widths = (self.widths[min(n, last)] * gain * 1.5 ** max(0, n - last) for n in levels)
        return replace(
            self,
            widths=tuple(min(WIDEST, round(width)) for width in widths),
            encoder_blocks=tuple(self.encoder_blocks[min(n, last)] for n in levels),
            decoder_blocks=(
                *(self.decoder_blocks[min(n, last - 1)] for n in levels[:-1]),
                int(depth == 1),
            ),
        )


PRESETS = {
    "small": Preset((16, 32, 64, 96), (0, 2, 1, 1), (1, 1, 1, 0), (32, 64, 64), 4),
    "medium": Preset((32, 64, 96, 128), (1, 2, 2, 2), (1, 1, 1, 0), (48, 96, 96), 4),
    "large": Preset((48, 96, 160, 256, 320), (2, 2, 2, 2, 1), (2, 1, 1, 1, 0), (64, 128, 128), 4),
}
PLANAR_PRESETS = {
    "small": Preset((32, 64, 96, 128), (1, 2, 2, 2), (1, 1, 1, 0), (1, 128, 128), 8),
    "medium": Preset((48, 96, 160, 256), (2, 2, 2, 2), (2, 1, 1, 0), (1, 192, 192), 8),
    "large": Preset((64, 128, 256, 384, 512), (2, 2, 3, 3, 2), (2, 2, 1, 1, 0), (1, 256, 256), 16),
}
DENOISER_PRESETS = {
    "small": Preset((16, 32, 64), (0, 2, 2), (1, 1, 0), (48, 48, 48), 4),
    "medium": Preset((32, 64, 96, 128), (1, 2, 2, 2), (2, 1, 1, 0), (64, 64, 64), 4),
    "large": Preset((64, 96, 160, 256), (2, 2, 2, 2), (2, 2, 1, 0), (96, 96, 96), 4),
}
EASYMODE_NETWORKS = {
    "unet-membrain-groupnorm": ResidualSpec(widths=(32, 64, 128, 256, 512, 1024), norm="group"),
    "unet-membrain-groupnorm-lite": ResidualSpec(widths=(32, 64, 128, 256, 512), norm="group"),
    "unet-membrain": ResidualSpec(widths=(32, 64, 128, 256, 512, 1024), norm="batch"),
    "unet-easymode": ResidualSpec(widths=(32, 64, 128, 256), norm="group"),
}
DEFAULT_FOR_DEVICE = {"cpu": "small", "mps": "medium", "cuda": "large"}


def arch_for(settings: DesignSettings, device_type: str) -> str:
    return DEFAULT_FOR_DEVICE[device_type] if settings.arch == "auto" else settings.arch


@dataclass(frozen=True)
class Data:
    """What a network is planned for."""

    box: Shape
    """The size of a typical box or image."""
    channels: int = 1
    outputs: int = 1
    voxel_size: Vector = (1, 1, 1)
    slices: int | None = None
    """How many a planar network sees. None asks for a 3D one."""


def plan(
    settings: DesignSettings,
    arch: str,
    data: Data,
    presets: Mapping[str, Preset],
    crop: Shape | None,
) -> tuple[Shape, Spec]:
    """The crop, which is fitted to the network if it is given, and the network."""
    if arch in EASYMODE_NETWORKS:
        if data.channels > 1:
            raise TomoloopError(f"--arch {arch} takes only grey volumes. Choose one of ours.")
        theirs = EASYMODE_NETWORKS[arch].model_copy(update={"out_channels": data.outputs})
        return fit_crop(crop or (64, 64, 64), theirs), theirs
    preset = presets[arch].resized(settings.depth, settings.filters)
    if crop is None:
        crop = default_crop(preset, data)
        if settings.depth:
            crop = as_shape(np.maximum(crop, np.array([0, 1, 1]) * MIN_CELLS * 2**settings.depth))
    shared = {"in_channels": data.channels, "out_channels": data.outputs, "slices": data.slices}
    spec: Spec
    if encoder := getattr(settings, "encoder", None):
        decoder = getattr(settings, "decoder", "unet")
        spec = EncoderSpec.model_validate({"encoder": encoder, "decoder": decoder, **shared})
        return fit_crop(crop, spec), spec
    flat = (1, *crop[1:]) if data.slices else crop
    levels = plan_levels(preset, flat, data.voxel_size, int(settings.kernel))
    if settings.depth and len(levels) < settings.depth:
        raise TomoloopError(
            f"Crops of {format_shape(crop)} have room for {len(levels)} resolutions. Lower "
            "--depth, "
            f"or raise --size to {MIN_CELLS * 2**settings.depth} along y and x."
        )
    look = {"norm": settings.norm, "activation": settings.activation}
    spec = UNetSpec.model_validate({"levels": levels, **look, **shared})
    return fit_crop(crop, spec), spec


def default_crop(preset: Preset, data: Data) -> Shape:
    """Thin or coarsely sliced data get shallower crops, and wider ones in exchange."""
    box, voxel_size = data.box, data.voxel_size
    if data.slices:
        return as_shape((1, *[min(*box[1:], preset.crop[1])] * 2))
    depth = min(box[0], max(THIN_DEPTH, preset.crop[0] * min(1, voxel_size[2] / voxel_size[0])))
    if box[0] < 32 and 4 * box[0] <= min(box[1:]):
        depth = min(depth, THIN_DEPTH)
    edge = min(*box[1:], round(math.sqrt(math.prod(preset.crop) / max(depth, THIN_DEPTH / 2))))
    return as_shape((round(depth), edge, edge))


def default_batch_size(preset: Preset | None, crop: Shape) -> int:
    if preset is None:
        return 2  # easymode's networks take some 4 kB for each voxel.
    planar = preset.crop[0] == 1
    voxels = preset.batch_size * math.prod(preset.crop)
    return int(np.clip(round(voxels / math.prod(crop[planar:])), 2, 32 if planar else 16))


def plan_levels(
    preset: Preset, crop: Shape, voxel_size: Vector, edge: int = 3
) -> tuple[Level, ...]:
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
        kernel = np.where((cells >= MIN_CELLS) & comparable, np.where(cells > edge, edge, 3), 1)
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
    return tuple(levels)


def fit_crop(crop: Shape, spec: Spec) -> Shape:
    """The nearest crop, rounding down, that the network can train on."""
    if isinstance(spec, ResidualSpec):
        multiple = 2 ** (len(spec.widths) - 1)
        return as_shape(max(1, n // multiple) * multiple for n in crop)
    if isinstance(spec, EncoderSpec):
        return as_shape((spec.slices, *(max(2, n // 32) * 32 for n in crop[1:])))
    steps = np.cumprod([level.stride for level in spec.levels], axis=0)
    convolved = np.array([level.kernel for level in spec.levels]) > 1
    smallest = (steps * np.where(convolved, MIN_CELLS, 1)).max(0)
    fitted = np.maximum(crop // steps[-1], -(-smallest // steps[-1])) * steps[-1]
    return as_shape((spec.slices or fitted[0], *fitted[1:]))
