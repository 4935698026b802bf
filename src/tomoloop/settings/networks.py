"""The description of a network, as a model card stores it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Stride = Literal[1, 2]
Kernel = Literal[1, 3, 5, 7]
Norm = Literal["batch", "group"]
Activation = Literal["relu", "leaky", "clipped", "elu", "silu", "tanh"]
Encoder = Literal[
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "efficientnet_b0",
    "efficientnet_b1",
    "efficientnet_b2",
    "efficientnet_b3",
    "efficientnet_b4",
    "efficientnet_b5",
]
Decoder = Literal["unet", "deeplabv3plus"]
Slices = Annotated[int, Field(ge=1, le=31)]
Count = Annotated[int, Field(ge=0, le=16)]
Width = Annotated[int, Field(ge=1, le=2048)]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Level(_Strict):
    """One resolution of a U-Net. Triples are (z, y, x)."""

    width: Width
    stride: tuple[Stride, Stride, Stride]
    kernel: tuple[Kernel, Kernel, Kernel]
    encoder_blocks: Count
    decoder_blocks: Count


class UNetSpec(_Strict):
    family: Literal["unet"] = "unet"
    in_channels: Width = 1
    out_channels: Width
    levels: tuple[Level, ...] = Field(min_length=1, max_length=8)
    norm: Norm = "batch"
    activation: Activation = "relu"
    slices: Slices | None = None
    """1 in 2D, more in 2.5D, and None in 3D."""


class EncoderSpec(_Strict):
    family: Literal["encoder"] = "encoder"
    encoder: Encoder
    decoder: Decoder
    in_channels: Width
    out_channels: Width
    slices: Slices


class ResidualSpec(_Strict):
    """easymode's family. Its models are padded and tiled as easymode does it."""

    family: Literal["residual"] = "residual"
    widths: tuple[Annotated[Width, Field(multiple_of=8)], ...] = Field(min_length=2, max_length=6)
    norm: Literal["group", "batch"]
    out_channels: Width = 1
    denoiser: bool = False


Spec = UNetSpec | ResidualSpec | EncoderSpec
