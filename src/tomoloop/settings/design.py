"""The choice and shape of a convolutional network."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tomoloop.settings.base import Settings, flag
from tomoloop.settings.networks import Activation, Decoder, Encoder, Norm
from tomoloop.settings.types import Size

Architecture = Literal[
    "auto",
    "small",
    "medium",
    "large",
    "unet-membrain-groupnorm",
    "unet-membrain-groupnorm-lite",
    "unet-membrain",
    "unet-easymode",
]
OTHER_NAMES = {
    "current": "unet-membrain-groupnorm",
    "unet-membrain-groupnorm-sgd": "unet-membrain-groupnorm",
    "old": "unet-membrain",
    "lite": "unet-easymode",
}
OF_OUR_NETWORKS = ("depth", "filters", "kernel", "norm", "activation")


class DesignSettings(Settings):
    section = "Network"

    arch: Architecture = "auto"
    """Our network's size, or one of easymode's. auto is small on a CPU, medium on Apple GPUs and
    large with CUDA."""
    size: Size | None = None
    """The random crops as ZxYxX; in 2D and 2.5D, Z is unused. By default it suits the data."""
    depth: int | None = Field(default=None, ge=1, le=7)
    """The number of resolutions. By default that of --arch."""
    filters: int | None = Field(default=None, ge=4, le=256)
    """Channels at the first resolution. The others scale with it."""
    kernel: Literal["3", "5", "7"] = "3"
    """The edge of the convolution kernels."""
    norm: Norm = "batch"
    """group normalises each cell's channels by themselves, for very small batches."""
    activation: Activation = "relu"
    """clipped is ReLU with a ceiling of 6."""
    xla: bool = False
    """Compile the network. It starts slowly, and on a CPU it needs a C++ compiler."""

    @field_validator("arch", "kernel", mode="before")
    @classmethod
    def _as_named(cls, name: Any) -> Any:
        return OTHER_NAMES.get(str(name), str(name))

    @model_validator(mode="after")
    def _easymodes_are_fixed(self) -> Self:
        if self.arch.startswith("unet") and (changed := self.changed(*OF_OUR_NETWORKS)):
            raise ValueError(f"{flag(changed[0])} is for our networks, not --arch {self.arch}")
        return self


class EncoderSettings(DesignSettings):
    section = "Network"

    encoder: Encoder | None = None
    """A 2D ImageNet encoder instead of ours. It needs the encoders extra."""
    pretrained: bool = True
    """Start that encoder from its ImageNet weights, which are downloaded once."""

    @model_validator(mode="after")
    def _encoders_are_fixed(self) -> Self:
        if self.encoder and (changed := self.changed("arch", *OF_OUR_NETWORKS)):
            raise ValueError(f"{flag(changed[0])} is for our networks, not for an --encoder")
        return self


class DecoderSettings(EncoderSettings):
    section = "Network"

    decoder: Decoder = "unet"
    """What follows an --encoder."""

    @model_validator(mode="after")
    def _after_an_encoder(self) -> Self:
        if self.changed("decoder") and not self.encoder:
            raise ValueError(f"--decoder {self.decoder} needs an --encoder, such as resnet18")
        return self


class DimensionSettings(DecoderSettings):
    section = "Network"

    dimensions: Literal["auto", "2d", "2.5d", "3d"] = "auto"
    """2.5d predicts each slice from its neighbours. auto is 3d, but 2d for single images or with an
    --encoder."""
    slices: int = Field(default=5, ge=3, le=31)
    """The odd number of slices that a 2.5d network sees."""

    @field_validator("dimensions", mode="before")
    @classmethod
    def _in_any_spelling(cls, name: Any) -> str:
        text = str(name).lower()
        return f"{text}d" if text[-1:].isdigit() else text

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.slices % 2 == 0:
            raise ValueError("--slices must be odd, with as many on either side")
        if self.changed("slices") and self.dimensions != "2.5d":
            raise ValueError("--slices needs --dimensions 2.5d")
        if self.encoder and self.dimensions == "3d":
            raise ValueError("An --encoder is 2D. Choose --dimensions 2d or 2.5d")
        if self.arch.startswith("unet") and self.dimensions in ("2d", "2.5d"):
            raise ValueError(f"--arch {self.arch} is 3D. Leave out --dimensions")
        return self
