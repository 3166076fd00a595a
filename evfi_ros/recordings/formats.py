"""The table of formats. Each is imported only when a file needs it."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Protocol

from evfi_ros.errors import EvfiError, blame, explained
from evfi_ros.files import atomic, protect_inputs
from evfi_ros.items import Item
from evfi_ros.output_folders import atomic_folder
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.folders import LAYOUTS, FrameFolder

Format = Literal["bag", "images", "mp4", "npz"]

_READERS = {
    ".aedat4": "aedat4.Aedat4",
    ".npz": "npz.Npz",
    ".h5": "hdf5.Hdf5",
    ".hdf5": "hdf5.Hdf5",
    ".bag": "bag.Bag",
    ".db3": "bag.Bag",
    ".mcap": "bag.Bag",
}
_FOLDER_READERS = {
    "metadata.yaml": "bag.Bag",
    "*.db3": "bag.Bag",
    "*.mcap": "bag.Bag",
    "*.db3.zstd": "bag.Bag",
    "*.mcap.zstd": "bag.Bag",
    "events.txt": "text.EventCameraDataset",
}
_WRITERS = {
    "bag": "bag_writer.BagWriter",
    "images": "folders.FolderWriter",
    "mp4": "video.VideoWriter",
    "npz": "npz.NpzWriter",
}
_FORMATS: dict[str, Format] = {".mp4": "mp4", ".npz": "npz", ".bag": "bag", ".db3": "bag", ".mcap": "bag"}


def _load(name: str) -> Any:
    module, attribute = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), attribute)


def _reader(path: Path) -> Callable[[Path, Selection], Recording] | None:
    if path.is_dir():
        if layout := next((layout for layout in LAYOUTS if layout.fits(path)), None):
            return lambda path, selection: FrameFolder(path, selection, layout)
        # Loose bag files are one bag's parts only if they are numbered so.
        found = (name for pattern, name in _FOLDER_READERS.items() if any(path.glob(pattern.replace("*", "*_0"))))
        name = next(found, None)
    else:
        name = _FOLDER_READERS["events.txt"] if path.name == "events.txt" else _READERS.get(path.suffix.lower())
    return _load(name) if name else None


def open_recording(path: str | os.PathLike[str], selection: Selection) -> Recording:
    path = Path(path).expanduser()
    path = path.parent if path.name == "metadata.yaml" else path
    with blame(path):
        if not path.exists():
            raise EvfiError("no such file or folder")
        if path.is_file() and not path.stat().st_size:
            raise EvfiError("is empty")
        reader = _reader(path)
        if reader is None:
            raise EvfiError(
                f"is not a recording: expected a ROS 2 bag's folder, a dataset's sequence, or {', '.join(_READERS)}"
            )
        return reader(path, selection)


def read(path: str | os.PathLike[str], **selection: Any) -> Iterator[Item]:
    """Stream a recording's `Frame` and `Events` objects, in time order.

    Keyword arguments are `start` and `duration`, in seconds, and a bag's `image_topic` and `events_topic`.
    """
    with explained():
        chosen = Selection(**selection)
    return iter(open_recording(path, chosen))


def find_recordings(path: Path) -> list[Path]:
    """Return `path` if it is a recording, or else all the recordings below it."""
    if not path.is_dir() or _reader(path):
        return [path]

    def below(folder: Path) -> Iterator[Path]:
        for entry in sorted(folder.glob("[!.]*")):
            # An npz file in a dataset's folders is one interval's events, not a recording.
            if _reader(entry) and (entry.suffix != ".npz" or folder == path):
                yield entry
            elif any((entry / layout.pictures).is_dir() for layout in LAYOUTS[1:]):
                yield entry  # A sequence that lacks its events: opening it says so.
            elif entry.is_dir():
                yield from below(entry)

    if found := list(below(path)):
        return found
    raise EvfiError(f"{path}: holds no recordings")


class Writer(Protocol):
    def write(self, item: Item) -> None: ...

    def finish(self) -> None: ...

    def reads_back(self) -> bool:
        """Return whether the finished output holds all that was written."""

    def close(self) -> None:
        """Let go of the output, finished or not."""


def output_format(path: Path, source: Recording | None, chosen: Format | None) -> Format:
    if path.suffix.lower() in _FORMATS:
        if _FORMATS[path.suffix.lower()] == "bag" and not path.suffix.islower():
            raise EvfiError(f"{path}: ROS knows a bag's ending only in small letters, as {path.suffix.lower()}")
        if chosen not in (None, _FORMATS[path.suffix.lower()]):
            raise EvfiError(f"{path}: the name's ending does not fit --format {chosen}")
        return _FORMATS[path.suffix.lower()]
    if chosen in ("mp4", "npz") or (chosen is None and path.suffix[1:].isalpha()):
        raise EvfiError(f"{path}: name a folder, or a file that ends in {', '.join(_FORMATS)}")
    return chosen or ("bag" if source and source.kind.startswith("ROS") else "images")


@contextmanager
def writing(
    path: Path, kind: Format, *, force: bool, source: Recording | None = None, **bag_options: Any
) -> Iterator[Callable[[Item], None]]:
    """Yield a function that writes one item. `path` appears only when all have been written and read back."""
    protect_inputs(path, source.files() if source else ())
    with (atomic if path.suffix.lower() in _FORMATS else atomic_folder)(path, force=force) as draft:
        with blame(path):
            writer: Writer = _load(_WRITERS[kind])(draft, **{"source": source, **bag_options} if kind == "bag" else {})

        def write(item: Item) -> None:
            with blame(path):
                writer.write(item)

        try:
            yield write
            with blame(path):
                writer.finish()
                if not writer.reads_back():
                    raise EvfiError("did not read back as it was written, so nothing was replaced")
        finally:
            with suppress(Exception):
                writer.close()
