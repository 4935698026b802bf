"""A classifier of trees, with all that turns a tree into its input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tomoloop.engine.tensors import to_arrays, to_tensors
from tomoloop.errors import TomoloopError, missing_extra
from tomoloop.io.documents import Document
from tomoloop.io.models import find_weights, is_of_neurons, read_arrays, write_model
from tomoloop.ops.trees import NAMES, QUANTILES, Tree, columns_of
from tomoloop.settings.neurons import GraphArchitecture, Neurites, NodeFeature
from tomoloop.tasks.classification import probabilities

ROUNDING = 1e-4  # a feature that varies less is constant
LIMIT = 8.0  # of a scaled feature

# From the numbers of features and of classes to a module, or the module itself.
OwnNetwork = Callable[[int, int], nn.Module] | nn.Module


class NeuronCard(Document):
    kind: ClassVar[str] = "card of a model of neurons"
    task: Literal["neurons"] = "neurons"
    title: str
    classes: list[str]
    neurites: Neurites
    features: list[NodeFeature]
    arch: GraphArchitecture | Literal["own"]
    absolute: bool
    """Whether positions are the files' own, as when some neuron in training had no soma."""
    centre: list[float]
    scale: list[float]


def fit_scaler(trees: Sequence[Tree], features: Sequence[str], kind: str) -> dict[str, Any]:
    values = np.concatenate([tree.features[:, columns_of(features)] for tree in trees], dtype=float)
    least, low, median, high, most = np.percentile(values, (0, 25, 50, 75, 100), axis=0)
    if kind == "robust":
        centre, scale = median, np.where(high - low > ROUNDING, high - low, most - least)
    else:
        centre, scale = least, most - least
    return {"centre": centre.tolist(), "scale": np.where(scale > ROUNDING, scale, 1).tolist()}


@dataclass(frozen=True)
class NeuronModel:
    card: NeuronCard
    network: Any

    @classmethod
    def new(cls, card: NeuronCard, own: OwnNetwork | None) -> "NeuronModel":
        if (card.arch == "own") != (own is not None):
            verb = "is" if own is None else "is not"
            raise TomoloopError(
                f"{card.title} {verb} a module of your own. In Python, pass `network` "
                "for a model that was trained with one, and only then."
            )
        if isinstance(own, nn.Module):
            return cls(card, own)
        make = own or _networks()[card.arch]
        return cls(card, make(len(card.centre), len(card.classes)))

    @classmethod
    def load(cls, model: Path, own: OwnNetwork | None = None) -> "NeuronModel":
        weights = find_weights(model)
        arrays, document = read_arrays(weights)
        if not is_of_neurons(document, weights):
            raise TomoloopError(f"{weights} is not a model of neurons. Choose one that is.")
        loaded = cls.new(NeuronCard.parse(document, weights), own)
        try:
            loaded.network.load_state_dict(to_tensors(arrays))
        except RuntimeError:
            raise TomoloopError(
                f"{weights} does not fit this network. Pass the one that it trained with."
            ) from None
        return loaded

    def save(self, weights: Path) -> None:
        write_model(weights, self.card, to_arrays(self.network.state_dict()))

    def batch(self, trees: Sequence[Tree]) -> Any:
        """Edges run both ways, and the root has one to itself."""
        _networks()  # Says so if the extra is missing.
        from torch_geometric.data import Batch, Data

        graphs, columns = [], columns_of(self.card.features)
        centre, scale = np.array([self.card.centre, self.card.scale], np.float32)
        for tree in trees:
            x = ((tree.features[:, columns] - centre) / scale).clip(-LIMIT, LIMIT)
            edges = np.stack([np.arange(len(x)), tree.parents])
            axon = (tree.features[:, NAMES.index("axon")] > 0) & ("type" in self.card.features)
            summary = np.hstack([_summary(x[axon]), _summary(x[~axon])], dtype=np.float32)
            both_ways = np.hstack([edges, edges[::-1, 1:]])
            arrays = {"x": x, "edge_index": both_ways, "summary": summary[None]}
            graphs.append(Data(**{name: torch.from_numpy(one) for name, one in arrays.items()}))
        return Batch.from_data_list(graphs).to(next(self.network.parameters()).device)

    @torch.no_grad()
    def classify(self, tree: Tree) -> NDArray[np.float32]:
        return probabilities(self.network.eval()(self._alone(tree)))[0].cpu().numpy()

    @torch.no_grad()
    def attention(self, tree: Tree) -> NDArray[np.float32]:
        return np.asarray(self.network.eval().attention(self._alone(tree)).cpu())

    def _alone(self, tree: Tree) -> Any:
        return self.batch([tree.positioned(self.card.absolute)])


def _summary(x: NDArray[np.float32]) -> NDArray[np.floating]:
    """Quantiles of each feature over some nodes, and the logarithm of their number."""
    ranks = np.multiply(QUANTILES, len(x) - 1).astype(int)
    quantiles = np.sort(x.T)[:, ranks] if len(x) else np.zeros((x.shape[1], len(ranks)))
    return np.append(quantiles, np.log1p(len(x)))


def _networks() -> Any:
    try:
        from tomoloop.networks.graphs import NETWORKS
    except ImportError:
        raise missing_extra("A graph network", "neurons") from None
    return NETWORKS
