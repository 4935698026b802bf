"""easymode's Keras `.h5` weights, as the arrays of `networks.residual`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomoloop.io.guards import reading, require_small_hdf5
from tomoloop.settings.networks import ResidualSpec

UNITS = ("entry", "first", "second", "shortcut")  # of a stage, in the order of its arrays

Group = list[NDArray[Any]]


def read_keras(path: Path) -> tuple[ResidualSpec, dict[str, NDArray[Any]]]:
    """The architecture comes from the arrays, since the names in a file are numbered anyhow."""
    import h5py  # Slow to import, and only these models need it.

    with reading(path, "an easymode network", "Get it again."):
        require_small_hdf5(path)
        with h5py.File(path, "r") as file:
            layers = (file[name] for name in file.attrs["layer_names"])
            groups = [[layer[name][()] for name in layer.attrs["weight_names"]] for layer in layers]
        *stages, head = filter(None, groups)
        return _convert(stages, head)


def _convert(stages: list[Group], head: Group) -> tuple[ResidualSpec, dict[str, NDArray[Any]]]:
    levels = (len(stages) + 1) // 2
    names = [f"encoders.{n}" for n in range(levels)] + [f"decoders.{n}" for n in range(levels - 1)]
    arrays = dict(zip(("head.weight", "head.bias"), [_kernel(head[0]), *head[1:]], strict=False))
    for name, group in zip(names, stages, strict=True):
        count = sum(array.ndim == 5 for array in group)
        units = UNITS[1:] if name == "encoders.0" else UNITS
        # Batch norm's moving statistics follow all of a group's trainable arrays.
        statistics = group[3 * count :]
        for number, unit in enumerate(f"{name}.{unit}" for unit in units[:count]):
            kernel, gain, shift = group[3 * number : 3 * number + 3]
            arrays |= {
                f"{unit}.conv.weight": _kernel(kernel),
                f"{unit}.norm.weight": gain,
                f"{unit}.norm.bias": shift,
            }
            if statistics:
                arrays[f"{unit}.norm.running_mean"] = statistics[2 * number]
                arrays[f"{unit}.norm.running_var"] = statistics[2 * number + 1]
                arrays[f"{unit}.norm.num_batches_tracked"] = np.zeros((), np.int64)
    spec = ResidualSpec(
        widths=tuple(len(arrays[f"encoders.{n}.first.norm.bias"]) for n in range(levels)),
        norm="batch" if statistics else "group",
        out_channels=len(arrays["head.weight"]),
        denoiser=len(head) == 1,
    )
    return spec, arrays


def _kernel(kernel: NDArray[Any]) -> NDArray[Any]:
    """Keras's last two axes are torch's first two, reversed, also for transposed convolutions."""
    return np.ascontiguousarray(kernel.transpose(4, 0, 1, 2, 3)).transpose(0, 4, 1, 2, 3)
