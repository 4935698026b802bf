"""Classifiers of trees. Each takes a torch-geometric batch, and returns logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import ChebConv, GCNConv, SimpleConv
from torch_geometric.utils import segment, softmax

from tomoloop.ops.trees import QUANTILES


def _attend(scores: Tensor, values: Tensor, batch: Any) -> Tensor:
    pooled: Tensor = segment(softmax(scores, ptr=batch.ptr) * values, batch.ptr)
    return pooled


class MorphoclassNet(nn.Module):
    """The shape of morphoclass's network, as a baseline."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            [ChebConv(features, 128, K=5), GCNConv(128, 256), GCNConv(256, 512)]
        )
        self.gate, self.head = nn.Linear(512, 1), nn.Linear(512, classes)

    def forward(self, batch: Any) -> Tensor:
        x = self._embed(batch)
        logits: Tensor = self.head(_attend(self.gate(x).float(), x, batch))
        return logits

    def attention(self, batch: Any) -> Tensor:
        weights: Tensor = softmax(self.gate(self._embed(batch)), ptr=batch.ptr)[:, 0]
        return weights

    def _embed(self, batch: Any) -> Tensor:
        x: Tensor = batch.x
        for layer in self.encoders:
            x = layer(x, batch.edge_index).relu()
        return x


class TreeNet(nn.Module):
    """Small members that learn apart, since a few hundred neurons leave much to chance.

    Each sees a node beside the mean of its neighbours, pools the nodes by attention and plainly,
    and adds the tree's `summary`. Returns (batch, classes, members) logits.
    """

    MEMBERS, WIDTH, HIDDEN = 4, 16, 128
    NOISE, DROPOUT = 1.4, 0.3

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        pooled = 2 * self.WIDTH + 2 * (features * len(QUANTILES) + 1)
        self.around = SimpleConv("mean")
        self.encoders = nn.Linear(2 * features, self.MEMBERS * (self.WIDTH + 1))
        self.norm = nn.BatchNorm1d(self.MEMBERS * pooled, affine=False)
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Dropout(self.DROPOUT),
                nn.Linear(pooled, self.HIDDEN),
                nn.SiLU(),
                nn.Dropout(self.DROPOUT),
                nn.Linear(self.HIDDEN, classes),
            )
            for _ in range(self.MEMBERS)
        )

    def forward(self, batch: Any) -> Tensor:
        nodes = self._embed(batch)
        values, summary = nodes[..., 1:].relu(), batch.summary[:, None].expand(-1, self.MEMBERS, -1)
        parts = _attend(nodes[..., :1], values, batch), segment(values, batch.ptr, "mean"), summary
        pooled = self.norm(torch.cat(parts, 2).flatten(1)).clamp(-4, 4)
        if self.training:
            pooled = pooled + self.NOISE * torch.randn_like(pooled)
        members = zip(self.heads, pooled.chunk(self.MEMBERS, 1), strict=True)
        return torch.stack([head(own) for head, own in members], -1)

    def attention(self, batch: Any) -> Tensor:
        weights: Tensor = softmax(self._embed(batch)[..., 0], ptr=batch.ptr)
        return weights.mean(1)

    def _embed(self, batch: Any) -> Tensor:
        """(nodes, members, 1 + width): the attention's score comes first."""
        x = torch.cat([batch.x, self.around(batch.x, batch.edge_index)], 1)
        nodes: Tensor = self.encoders(x).unflatten(1, (self.MEMBERS, -1))
        return nodes


NETWORKS = {"default": TreeNet, "morphoclass": MorphoclassNet}
