"""A classifier of images, on the encoder of any 2D network."""

from typing import Any

from torch import Tensor, nn

from tomoloop.geometry import Region


class Classifier(nn.Module):
    """From (batch, channels, 1, y, x) to (batch, classes) logits."""

    def __init__(self, body: Any, classes: int) -> None:
        super().__init__()
        body.drop_decoder()
        self.body, self.dropout, self.head = (
            body,
            nn.Dropout(0.2),
            nn.Linear(body.deepest_width, classes),
        )

    @property
    def encoders(self) -> Any:
        return self.body.encoders

    def forward(self, x: Tensor, keep: Region | None = None) -> Tensor:
        logits: Tensor = self.head(self.dropout(self.body.embed(x).mean((2, 3, 4))))
        return logits
