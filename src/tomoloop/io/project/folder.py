"""An open project: its files, and saving them."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from tomoloop.errors import TomoloopError
from tomoloop.geometry import format_shape
from tomoloop.io.atomic import write_text
from tomoloop.io.project.document import Link, ProjectFile, TomogramEntry
from tomoloop.io.project.paint import Paint
from tomoloop.io.segmentations import segmentation_path
from tomoloop.io.training_sets import MAIN
from tomoloop.io.volume import Volume
from tomoloop.io.volumes import Source, name_of, read_volume

FILE_NAME = "project.json"


def is_project(path: Path) -> bool:
    return (path / FILE_NAME).is_file() or (path.name == FILE_NAME and path.is_file())


def default_folder(tomogram: Source) -> Path:
    """Where a project goes if nobody chose: the one that has this tomogram, or else a new one."""
    home = Path.home() / "tomoloop"
    for file in sorted(home.glob(f"*/{FILE_NAME}")) if isinstance(tomogram, Path) else ():
        with suppress(TomoloopError):
            project = Project(file)
            files = (project.resolve(link).resolve() for link in project.links())
            if Path(str(tomogram)).resolve() in files:
                return project.folder
    name = name_of(tomogram)
    folders = (home / (f"{name}_{n}" if n > 1 else name) for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


class Project:
    """`document` is replaced, never changed, so other threads always see a whole one."""

    def __init__(self, path: Path) -> None:
        """Open a project for reading."""
        if not is_project(path):
            raise TomoloopError(f"{path} is not a project: it has no {FILE_NAME}. Check the path.")
        self.folder = (path.parent if path.is_file() else path).resolve()
        self.document = ProjectFile.read(self.folder / FILE_NAME)
        self._paints: dict[str, Paint] = {}
        self._lock = ExitStack()

    @classmethod
    def edit(cls, path: Path) -> "Project":
        """Open a project that nobody else is editing, or start one in an empty folder."""
        if not is_project(path) and path.exists() and (path.is_file() or any(path.glob("[!.]*"))):
            raise TomoloopError(f"{path} is neither a project nor empty. Choose another folder.")
        folder = path.parent if path.is_file() else path
        with ExitStack() as lock:
            try:
                # Before reading, or what the last editor saved in between would be overwritten.
                lock.enter_context(FileLock(folder / ".lock", timeout=0, thread_local=False))
            except Timeout:
                raise TomoloopError(
                    f"{path} is open in another viewer. Close it there first."
                ) from None
            if not is_project(folder):
                ProjectFile().write(folder / FILE_NAME)
            project = cls(folder)
            project._lock = lock.pop_all()
        return project

    def close(self) -> None:
        self.save_paint()
        self._lock.close()

    def update(self, document: ProjectFile) -> None:
        """Results that were made with another voxel size or contrast, or of a tomogram that is
        no longer there, are deleted."""
        now = {entry.name: (entry.voxel_size, entry.invert) for entry in document.tomograms}
        for entry in self.document.tomograms:
            if now.get(entry.name) != (entry.voxel_size, entry.invert):
                for result in (
                    path for run in self.runs() for path in self.results(run, entry).values()
                ):
                    result.unlink()
        document.write(self.folder / FILE_NAME)
        self.document = document

    def remove(self, entry: TomogramEntry) -> Path:
        """Take a tomogram out. Its boxes and paint move to the folder that is returned."""
        kept = self.folder / "removed" / f"{entry.name}_{time.time_ns()}"
        write_text(kept / "tomogram.json", entry.model_dump_json(indent=2))
        paint = self.paint(entry)
        paint.save()
        others = tuple(other for other in self.document.tomograms if other.name != entry.name)
        self.update(self.document.but(tomograms=others))
        del self._paints[entry.name]
        if paint.folder.exists():
            paint.folder.rename(kept / "annotations")
        return kept

    def paint(self, entry: TomogramEntry) -> Paint:
        if entry.name not in self._paints:
            paint = Paint(self.folder / "annotations" / entry.name, entry.shape)
            self._paints.setdefault(entry.name, paint)
        return self._paints[entry.name]

    def save_paint(self) -> None:
        for paint in list(self._paints.values()):
            paint.save()

    @property
    def revision(self) -> tuple[ProjectFile, int]:
        """Compares equal for as long as nothing is edited."""
        return self.document, sum(paint.edits for paint in list(self._paints.values()))

    def link(self, path: Path) -> Link:
        path = path.parent.resolve() / path.name
        relative = path
        with suppress(ValueError):  # There is no relative path to another Windows drive.
            relative = Path(os.path.relpath(path, self.folder))
        return Link(relative=relative.as_posix(), absolute=path.as_posix())

    def resolve(self, link: Link) -> Path:
        moved_along = Path(os.path.normpath(self.folder / link.relative))
        return moved_along if moved_along.exists() else Path(link.absolute)

    def volume(self, entry: TomogramEntry, flavour: str = MAIN) -> Volume:
        path = self.resolve(entry.file if flavour == MAIN else entry.flavours[flavour])
        if not path.exists():
            raise TomoloopError(f"{path} is missing. Put it back, or use Relink in the viewer.")
        volume = read_volume(path)
        if volume.shape != entry.shape:
            raise TomoloopError(
                f"{path} is now {format_shape(volume.shape)}, but was annotated as "
                f"{format_shape(entry.shape)}. Put the original back."
            )
        return replace(volume, name=entry.name, voxel_size=entry.voxel_size)

    def links(self) -> Iterator[Link]:
        for entry in self.document.tomograms:
            yield entry.file
            yield from entry.flavours.values()
            yield from (reference.file for reference in entry.references.values())
        yield from self.document.training_sets

    def missing(self) -> list[Link]:
        return [link for link in dict.fromkeys(self.links()) if not self.resolve(link).exists()]

    def run_folder(self, run: str, kind: str = "runs") -> Path:
        return self.folder / kind / run

    def runs(self, kind: str = "runs") -> list[str]:
        """Those that have a model, oldest first."""
        weights = self.folder.glob(f"{kind}/[!.]*/[!.]*.safetensors")
        return [file.parent.name for file in sorted(weights, key=lambda f: f.stat().st_mtime)]

    def new_run_name(self, stem: str = "model") -> str:
        names = (f"{stem}_{number}" for number in itertools.count(1))
        return next(name for name in names if name not in self.runs())

    def results_folder(self, run: str) -> Path:
        return self.folder / "results" / run

    def results(self, run: str, entry: TomogramEntry) -> dict[str, Path]:
        """The segmentations that exist, by feature."""
        folder = self.results_folder(run)
        paths = {f: segmentation_path(folder, entry.name, f) for f in self.document.feature_names}
        return {feature: path for feature, path in paths.items() if path.exists()}
