"""U-Net and DeepLabV3+ on ImageNet encoders, from segmentation-models-pytorch and timm."""

from typing import Any

from torch import Tensor, nn

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Region
from tomoloop.settings.networks import EncoderSpec

HALO = 96  # pixels. These networks see further, and some pool over all of a tile.


class EncoderNet(nn.Module):
    """Takes volumes of one slice, and returns logits."""

    multiple = (1, 32, 32)

    def __init__(self, spec: EncoderSpec, initial_logit: float, pretrained: bool) -> None:
        super().__init__()
        library = _library(spec)
        make = library.Unet if spec.decoder == "unet" else library.DeepLabV3Plus
        try:
            self.model = make(
                f"tu-{spec.encoder}",
                encoder_weights=pretrained or None,
                in_channels=spec.in_channels * spec.slices,
                classes=spec.out_channels,
            )
        except Exception as error:  # The hub's HTTP library has a family of errors of its own.
            if not pretrained:
                raise
            raise TomoloopError(
                f"Cannot fetch the ImageNet weights of {spec.encoder} from huggingface.co "
                f"({type(error).__name__}). Check the connection, or use --no-pretrained."
            ) from error
        nn.init.constant_(self.head.bias, initial_logit)
        self.deepest_width = self.encoders.out_channels[-1]

    @property
    def encoders(self) -> Any:
        return self.model.encoder

    @property
    def head(self) -> Any:
        return self.model.segmentation_head[0]

    def forward(self, x: Tensor, keep: Region | None = None) -> Tensor:
        logits: Tensor = self.model(x[:, :, 0])[:, :, None]
        return logits if keep is None else logits[keep.index]

    def drop_decoder(self) -> None:
        """For a network that only embeds."""
        del self.model.decoder, self.model.segmentation_head

    def embed(self, x: Tensor) -> Tensor:
        deepest: Tensor = self.encoders(x[:, :, 0])[-1]
        cells = [n // self.multiple[1] for n in x.shape[3:]]
        return nn.functional.adaptive_avg_pool2d(deepest, (cells[0], cells[1]))[:, :, None]

    def context(self, region: Region) -> Region:
        return region.grown((0, HALO, HALO))

    def memory(self, window: Any, kept: Any) -> Any:
        return 600 * window


def _library(spec: EncoderSpec) -> Any:
    try:
        import segmentation_models_pytorch
    except (ImportError, RuntimeError) as error:
        raise TomoloopError(
            f'{spec.encoder} needs the "encoders" extra, with a torchvision that fits your torch '
            f"({error}). Install tomoloop with it."
        ) from None
    return segmentation_models_pytorch
