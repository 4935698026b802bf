"""The commands of the model library."""

from pathlib import Path


def list_models() -> None:
    from tomoloop.cli.terminal import show
    from tomoloop.io import library

    entries = show(library.entries(refresh=True))
    width = max(map(len, entries), default=0)
    for name, entry in sorted(entries.items()):
        print(f"{name:{width}}  {entry.version:10}  {entry.status}")
    print(f"{len(entries)} models. They are kept in {library.cache_directory()}")


def download(*names: str) -> None:
    """
    Parameters
    ----------
    names
        Names from `tomoloop list`. By default all.
    """
    from tomoloop.cli.terminal import show
    from tomoloop.io import library

    known = show(library.entries(refresh=True))
    for name in names or [name for name, entry in known.items() if entry.weights]:
        print(f"{name} is in {library.cache_directory() / str(show(library.fetch(name)).weights)}")


def add(model: Path, /, *, name: str | None = None) -> None:
    """
    Parameters
    ----------
    model
        A run folder or a weights file.
    name
        What to call it. By default its title.
    """
    from tomoloop.cli.terminal import show
    from tomoloop.io import library

    print(f"Added {show(library.add(model, name))}")


def set_preferences(*, cache_directory: Path) -> None:
    """
    Parameters
    ----------
    cache_directory
        By default easymode's, so that its downloads are reused.
    """
    from tomoloop.io import library

    library.set_cache_directory(cache_directory.expanduser())
    print(f"Models are now kept in {library.cache_directory()}")
