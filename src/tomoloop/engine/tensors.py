"""Between torch's tensors and the arrays that files hold."""

from collections.abc import Mapping

from torch import Tensor, from_numpy

from tomoloop.io.models import Arrays


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: from_numpy(array) for name, array in arrays.items()}
