"""Model cards and weights files. Nothing is pickled, so opening a model runs no code."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, field_validator

from tomoloop.errors import TomoloopError
from tomoloop.geometry import Shape, Vector
from tomoloop.io.atomic import staged
from tomoloop.io.documents import Document, parse_json, read_json
from tomoloop.io.guards import GIB, reading, require_at_most
from tomoloop.io.keras import read_keras
from tomoloop.settings.denoising import Method, Microscope
from tomoloop.settings.networks import Spec, UNetSpec
from tomoloop.settings.types import Angstrom, Feature, Size, as_feature

WEIGHT_SUFFIXES = (".safetensors", ".h5", ".json", ".scnm")
EASYMODE_CROP = (64, 64, 64)
MAX_CROP_SIDE, MAX_CROP = 2**14, 2**30
MAX_WEIGHTS = 16 * GIB  # A resume state holds the optimiser's arrays too.
KINDS = {
    "segment": "a segmentation model",
    "denoise": "a denoiser",
    "nuclei": "a model of nuclei",
    "patches": "a classifier of patches",
}

Arrays = Mapping[str, NDArray[Any]]


class Scaled(Document):
    """A document that records a voxel size under easymode's keys."""

    apix: Angstrom | None = None
    apix_z: Angstrom | None = None

    @property
    def voxel_size(self) -> Vector | None:
        return None if self.apix is None else (self.apix_z or self.apix, self.apix, self.apix)

    @staticmethod
    def keys_for(voxel_size: Vector | None) -> dict[str, Any]:
        return {"apix": voxel_size[2], "apix_z": voxel_size[0]} if voxel_size else {}


class CtfCorrection(Microscope):
    defoci: dict[str, float] = Field(min_length=1)
    """Of the tomograms that the denoiser trained on, by name."""


class ModelCard(Scaled):
    """All that prediction must know beside the weights."""

    kind: ClassVar[str] = "model card"
    task: Literal["segment", "denoise", "nuclei", "patches"] = "segment"
    title: str
    features: list[Feature] = Field(min_length=1)
    normalization: Literal["global_mad", "global_std", "local"] = "global_mad"
    arch: str
    network: Spec = Field(discriminator="family")
    crop: Size
    """What it trained on. Smaller volumes are mirrored up to this size."""
    method: Method | Literal["distill"] | None = None
    """How a denoiser of ours was trained."""
    ctf: CtfCorrection | None = None
    exclusive: bool = False
    """Whether its features compete in a softmax."""
    min_area: int | None = None
    """Of a model of nuclei: smaller instances, in pixels, are dropped."""
    patch_size: Size | None = None
    """Of a classifier: what it was trained on, before that was resized to `crop`."""
    in_colour: bool | None = None
    """For nuclei and patches: whether it trained on RGB images."""

    @field_validator("crop", "patch_size")
    @classmethod
    def _within_limits(cls, size: Shape | None) -> Shape | None:
        if size and (max(size) > MAX_CROP_SIDE or math.prod(size) > MAX_CROP):
            raise ValueError(f"the limit is {MAX_CROP_SIDE} along an axis and {MAX_CROP} voxels")
        return size

    @property
    def outputs(self) -> list[str]:
        """A name for each channel of the network's output. No feature starts with _."""
        of_nuclei = ["_flow_y", "_flow_x", "_nucleus"] if self.task == "nuclei" else []
        return of_nuclei + self.features

    @property
    def channels(self) -> int:
        return getattr(self.network, "in_channels", 1)

    @property
    def planar(self) -> bool:
        return getattr(self.network, "slices", None) is not None

    @property
    def sees_locally(self) -> bool:
        """Whether the network holds no statistic of its input."""
        return isinstance(self.network, UNetSpec) and self.task != "patches"

    def require(self, task: str) -> None:
        if self.task != task:
            raise TomoloopError(f"{self.title} is {KINDS[self.task]}. Choose {KINDS[task]}.")


def find_weights(model: Path) -> Path:
    """The weights file that a run folder, a card or the file itself stands for."""
    if model.is_dir():
        found = sorted(model.glob("[!.]*.safetensors")) or sorted(model.glob("[!.]*.h5"))
        found = [file for file in found if len(found) == 1 or file.with_suffix(".json").exists()]
        if len(found) != 1:
            raise TomoloopError(
                f"{model} holds {len(found)} models. Give a run folder with one, or a weights file."
            )
        return found[0]
    if model.suffix == ".scnm":
        raise TomoloopError(f"{model} is an Ais 2D model, which tomoloop cannot run. Use Ais.")
    files = [] if model.suffix == ".json" else [model]
    # A script that was written for easymode asks for the .h5 of a run that tomoloop trained.
    if model.suffix in (".json", ".h5"):
        files += [model.with_suffix(".safetensors"), model.with_suffix(".h5")]
    for file in files:
        if file.is_file():
            return file
    raise TomoloopError(f"There is no model at {model}. Give a run folder or a weights file.")


def read_model(model: Path) -> tuple[ModelCard, Arrays]:
    """The card beside the weights counts; without one, the copy inside ours does."""
    weights = find_weights(model)
    beside = weights.with_suffix(".json")
    if weights.suffix == ".h5":
        if not beside.is_file():
            raise TomoloopError(
                f"{weights} has no card to say its voxel size and normalisation. "
                f"Put {beside.name}, which easymode wrote with it, beside it."
            )
        return read_easymode_model(weights, weights.stem, read_json(beside))
    arrays, document = read_arrays(weights)
    if is_of_neurons(document, weights):
        raise TomoloopError(f"{weights} is a model of neurons. Use it with `tomoloop neurons`.")
    card = ModelCard.read(beside) if beside.is_file() else ModelCard.parse(document, weights)
    return card, arrays


def is_of_neurons(document: str, weights: Path) -> bool:
    """Those have a card of another kind."""
    return parse_json(document, weights).get("task") == "neurons"


def read_easymode_model(
    weights: Path, name: str, keys: Mapping[str, Any]
) -> tuple[ModelCard, Arrays]:
    """`keys` are those of easymode's card. What is missing has easymode's default."""
    spec, arrays = read_keras(weights)
    values = {
        "task": "denoise" if spec.denoiser else "segment",
        "title": name,
        "features": [as_feature(name)],
        "apix": keys.get("apix") or 10,
        "apix_z": keys.get("apix_z"),
        "normalization": (not spec.denoiser and keys.get("normalization")) or "global_std",
        "arch": keys.get("arch") or "unet-membrain",
        "network": spec,
        "crop": EASYMODE_CROP,
    }
    return ModelCard.check(values, weights.with_suffix(".json")), arrays


def write_model(weights: Path, card: Document, arrays: Arrays) -> None:
    card.write(weights.with_suffix(".json"))
    write_arrays(weights, arrays, card)


def read_arrays(path: Path) -> tuple[Arrays, str]:
    """A safetensors file of ours: its arrays, and the JSON document that goes with them."""
    with _opened(path) as file:
        metadata = file.metadata()
        arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    if metadata["sha256"] != digest(arrays):
        raise TomoloopError(f"{path} is damaged: its checksum is wrong. Copy it again.")
    return arrays, metadata["tomoloop"]


def saved_digest(path: Path) -> str:
    with _opened(path) as file:
        return str(file.metadata()["sha256"])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    cure = "Copy it again. Pickled models (.pt, .pth, .pkl) are never opened."
    require_at_most(path, "its arrays", path.stat().st_size, MAX_WEIGHTS)
    with reading(path, "a safetensors file", cure), safetensors.safe_open(path, "numpy") as file:
        if not {"tomoloop", "sha256"} <= set(file.metadata() or ()):
            raise TomoloopError(f"{path} was not written by tomoloop. Give a tomoloop model.")
        yield file


def write_arrays(path: Path, arrays: Arrays, document: Document) -> None:
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"tomoloop": document.model_dump_json(), "sha256": digest(packed)}
    with staged(path) as partial:
        partial.write_bytes(safetensors.numpy.save(packed, metadata))


def digest(arrays: Arrays) -> str:
    checksum = hashlib.sha256()
    for name in sorted(arrays):
        checksum.update(name.encode())
        checksum.update(np.ascontiguousarray(arrays[name]).data)
    return checksum.hexdigest()
