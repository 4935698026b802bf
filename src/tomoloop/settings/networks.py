"""The description of a network, as a model card stores it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Stride = Literal[1, 2]
Kernel = Literal[1, 3]
Count = Annotated[int, Field(ge=0, le=16)]
Width = Annotated[int, Field(ge=1, le=2048)]


class Level(BaseModel):
    """One resolution of a U-Net. Triples are (z, y, x)."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    width: Width
    stride: tuple[Stride, Stride, Stride]
    kernel: tuple[Kernel, Kernel, Kernel]
    encoder_blocks: Count
    decoder_blocks: Count


class UNetSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    family: Literal["unet"] = "unet"
    in_channels: Width = 1
    out_channels: Width
    levels: tuple[Level, ...] = Field(min_length=1, max_length=8)


class ResidualSpec(BaseModel):
    """easymode's family. Its models are padded and tiled as easymode does it."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    family: Literal["residual"] = "residual"
    widths: tuple[Annotated[Width, Field(multiple_of=8)], ...] = Field(min_length=2, max_length=6)
    norm: Literal["group", "batch"]
    out_channels: Width = 1
    denoiser: bool = False
