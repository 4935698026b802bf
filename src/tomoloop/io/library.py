"""The model library: easymode's published networks, and the user's own by name."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Notice
from tomoloop.io import hub
from tomoloop.io.documents import Document, read_json
from tomoloop.io.guards import leaves_its_folder
from tomoloop.io.models import (
    WEIGHT_SUFFIXES,
    Arrays,
    ModelCard,
    read_easymode_model,
    read_model,
    write_model,
)
from tomoloop.settings.types import require_feature_name

REPOSITORY = "mgflast/easymode-v2"
REGISTRY = "registry.json"
OWN_FOLDER = "tomoloop"
# They lie at the root of the repository, and its registry does not list them.
DENOISERS = {method: f"{method}_direct" for method in ("n2n", "ddw", "iso")}


class Preferences(Document):
    kind: ClassVar[str] = "preferences file"
    cache_directory: Path | None = None

    @staticmethod
    def path() -> Path:
        return Path.home() / ".tomoloop" / "preferences.json"


def cache_directory() -> Path:
    """Unless the user chose another, easymode's, so that nothing is fetched twice."""
    preferences = Preferences.path()
    if preferences.exists() and (chosen := Preferences.read(preferences).cache_directory):
        return chosen
    default = Path.home() / "easymode"
    theirs = read_json(default / "settings.txt") if (default / "settings.txt").exists() else {}
    return Path(theirs.get("MODEL_DIRECTORY") or default).expanduser()


def set_cache_directory(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    Preferences(cache_directory=folder.absolute()).write(Preferences.path())


@dataclass(frozen=True)
class Entry:
    """Files are given relative to the cache, as they lie in the repository."""

    name: str
    weights: str | None
    """None if it exists only as an Ais 2D model."""
    version: str = ""
    metadata: str | None = None
    card: dict[str, Any] = field(default_factory=dict)
    instead_of: str | None = None
    """The default version, if that is an Ais model."""
    published: bool = True

    @property
    def missing(self) -> list[str]:
        cache = cache_directory()
        return [
            file for file in (self.metadata, self.weights) if file and not (cache / file).exists()
        ]

    @property
    def status(self) -> str:
        if not self.published:
            return "your own"
        if self.weights is None:
            return "2D (Ais) only: cannot be run"
        return "not downloaded" if self.missing else "downloaded"


def entries(refresh: bool = False) -> Job[dict[str, Entry]]:
    """Without `refresh`, or offline, what the cache knows."""
    cache = cache_directory()
    if refresh:
        try:
            yield from hub.download(REPOSITORY, REGISTRY, cache)
        except hub.Unreachable:
            yield Notice(
                f"Cannot reach {REPOSITORY}. Only what is in {cache} is known.", warning=True
            )
    registry = read_json(cache / REGISTRY) if (cache / REGISTRY).exists() else {}
    try:
        published = {name: _published(name, record) for name, record in registry.items()}
    except (LookupError, TypeError, AttributeError) as error:
        raise TomoloopError(f"{cache / REGISTRY} is damaged ({error!r}). Delete it.") from None
    loose = [f.stem for f in sorted(cache.glob("[!.]*.h5")) if f.with_suffix(".json").exists()]
    names = [*loose, *DENOISERS.values()]
    return (
        {name: Entry(name, f"{name}.h5", metadata=f"{name}.json") for name in names}
        | published
        | {
            file.stem: Entry(file.stem, f"{OWN_FOLDER}/{file.name}", published=False)
            for file in sorted(cache.glob(f"{OWN_FOLDER}/[!.]*.safetensors"))
        }
    )


def _published(name: str, record: dict[str, Any]) -> Entry:
    versions, default = record["models"], record.get("default")
    usable = [tag for tag, model in versions.items() if model["weights"].endswith(".h5")]
    if not usable:
        return Entry(name, None)
    newest = max(usable, key=lambda tag: str(versions[tag].get("timestamp", "")))
    tag = default if default in usable else newest
    model = versions[tag]
    weights, metadata = model["weights"], model.get("metadata")
    for file in (weights, metadata):
        if file and leaves_its_folder(file):
            raise TypeError(f"{file} lies outside the cache")
    instead_of = None if tag == default else default
    return Entry(name, weights, str(tag), metadata, model, instead_of)


def fetch(name: str) -> Job[Entry]:
    """A model that is in the cache needs no network."""
    known = yield from entries()
    if name not in known or known[name].missing:
        known = yield from entries(refresh=True)
    if name not in known:
        raise TomoloopError(
            f"There is no model at {name}, and the library has none of that name. "
            "Give a run folder, a weights file, or a name from `tomoloop list`."
        )
    entry = known[name]
    if entry.weights is None:
        raise TomoloopError(
            f"{name} is published only as an Ais 2D model (.scnm), which tomoloop cannot run. "
            "Use easymode or Ais for it, or train a model of your own."
        )
    if entry.instead_of:
        yield Notice(
            f"{name}: the default, {entry.instead_of}, is an Ais model. "
            f"Using {entry.version}, in 3D."
        )
    for file in entry.missing:
        yield from hub.download(REPOSITORY, file, cache_directory())
    return entry


def is_name(model: Path) -> bool:
    return not model.exists() and len(model.parts) == 1 and model.suffix not in WEIGHT_SUFFIXES


def load(model: Path) -> Job[tuple[ModelCard, Arrays]]:
    """A run folder, a weights file or a name in the library."""
    return (yield from load_named(model.name)) if is_name(model) else read_model(model)


def load_named(name: str) -> Job[tuple[ModelCard, Arrays]]:
    entry = yield from fetch(name)
    cache = cache_directory()
    weights = cache / str(entry.weights)
    if not entry.published:
        return read_model(weights)
    keys = read_json(cache / entry.metadata) if entry.metadata else entry.card
    return read_easymode_model(weights, name, keys)


def add(model: Path, name: str | None = None) -> Job[Path]:
    """Keep a copy of a model under a name, by default its title."""
    card, arrays = read_model(model)
    name = (name or card.title).replace(",", " ").strip()
    require_feature_name(name, f"The library cannot call a model {name}")
    if name in (yield from entries()):
        raise TomoloopError(
            f"The library already has a model called {name}. Choose another --name."
        )
    weights = cache_directory() / OWN_FOLDER / f"{name}.safetensors"
    write_model(weights, card, arrays)
    return weights
