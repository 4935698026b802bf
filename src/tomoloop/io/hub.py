"""Downloads from the Hugging Face hub, as jobs with progress."""

import io
import os
import threading
from pathlib import Path
from typing import Any

from tomoloop.errors import TomoloopError
from tomoloop.events import Job, Progress

POLL_SECONDS = 0.1


class Unreachable(TomoloopError):
    pass


def download(repository: str, name: str, folder: Path) -> Job[Path]:
    """Fetch one file to `folder / name`, where it appears only once it is whole."""
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.
    from tqdm import tqdm

    bars: list[Any] = []
    errors: list[Exception] = []
    abandoned = threading.Event()

    class Bar(tqdm):
        def __init__(self, *arguments: Any, name: str = "", **options: Any) -> None:
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})
            bars.append(self)

        def update(self, n: float | None = 1) -> Any:
            if abandoned.is_set():
                raise InterruptedError
            return super().update(n)

    def fetch() -> None:
        endpoint = os.environ.get("HF_ENDPOINT")
        try:
            hf_hub_download(repository, name, local_dir=folder, endpoint=endpoint, tqdm_class=Bar)
        except Exception as error:  # The hub's HTTP library has a family of errors of its own.
            errors.append(error)

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    try:
        while thread.is_alive():
            # A download through Xet has two bars, and that of the written file lags far behind.
            done = max((min(1, bar.n / bar.total) for bar in list(bars) if bar.total), default=0)
            yield Progress(f"Downloading {name}", done)
            thread.join(POLL_SECONDS)
    finally:
        abandoned.set()
    if errors:
        raise Unreachable(
            f"Cannot download {name} from {repository} ({type(errors[0]).__name__}). Check the "
            f"connection and the free space, or copy the file to {folder / name}."
        ) from errors[0]
    return folder / name
