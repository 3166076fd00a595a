"""Opening a recording of any kind, and writing one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Protocol

from evfi_ros.errors import EvfiError, blame, explained
from evfi_ros.files import atomic, protect_inputs
from evfi_ros.items import Item
from evfi_ros.output_folders import atomic_folder
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.datasets import ANY_FOLDER, LAYOUTS, NAMED_PICTURES, Layout
from evfi_ros.recordings.file_formats import WITH_FRAMES, load, open_file
from evfi_ros.recordings.folder_parts import folder_parts, with_given_files
from evfi_ros.recordings.folders import FrameFolder
from evfi_ros.recordings.paired import Paired

Format = Literal["bag", "images", "mp4", "npz"]

_BAG_FILES = ("metadata.yaml", "*_0.db3", "*_0.mcap", "*_0.db3.zstd", "*_0.mcap.zstd")  # One bag's are numbered so.
_OF_TABLES = ("event_time_unit", "frame_time_unit", "subpixels")
_WRITERS = {
    "bag": "bag_writer.BagWriter",
    "images": "folders.FolderWriter",
    "mp4": "video.VideoWriter",
    "npz": "npz.NpzWriter",
}
_FORMATS: dict[str, Format] = {".mp4": "mp4", ".npz": "npz", ".bag": "bag", ".db3": "bag", ".mcap": "bag"}


def _layout(folder: Path, *, needs_events: bool = True) -> Layout | None:
    return next((layout for layout in LAYOUTS if layout.fits(folder, needs_events=needs_events)), None)


def _is_bag(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _BAG_FILES)


def _open_folder(path: Path, selection: Selection) -> Recording:
    layout = None if selection.events else _layout(path)
    if not layout and _is_bag(path):
        return _whole(load("bag.Bag")(path, selection))
    layout = layout or _layout(path, needs_events=False) or ANY_FOLDER
    if layout.first_event_file is not None and not selection.events:
        return FrameFolder(path, selection, layout)
    parts = folder_parts(path, selection, layout)
    with parts.closed_on_error():
        return Paired(path, selection, parts)


def _whole(recording: Recording) -> Recording:
    given = recording.selection.model_dump(include={"events", "frame_times", *_OF_TABLES}, exclude_none=True)
    if given:
        flag = min(given).replace("_", "-")
        raise EvfiError(f"has its own events and times, so --{flag} does not apply; it is for pictures or a video")
    return recording


def open_recording(path: str | os.PathLike[str], selection: Selection) -> Recording:
    path = Path(path).expanduser()
    is_inside = path.name == "metadata.yaml" or (path.name == "events.txt" and NAMED_PICTURES.fits(path.parent))
    path = path.parent if is_inside else path
    with blame(path):
        if path.is_dir():
            return _open_folder(path, selection)
        opened = open_file(path, selection)
        if isinstance(opened, Recording):
            return _whole(opened)
        with opened.closed_on_error():
            if not opened.frames and (selection.events or selection.frame_times):
                raise EvfiError("has no frames; name the pictures or the video first, and this file as --events")
            return Paired(path, selection, with_given_files(opened, selection))


def read(path: str | os.PathLike[str], **selection: Any) -> Iterator[Item]:
    """Stream a recording's `Frame` and `Events` objects, in time order.

    Keyword arguments are the fields of `Selection`, such as `start` and `duration`, in seconds, a bag's `image_topic`,
    and for pictures or a video the files `events` and `frame_times`.
    """
    with explained():
        chosen = Selection(**selection)
    return _once(open_recording(path, chosen))


def _once(recording: Recording) -> Iterator[Item]:
    with closing(recording):
        yield from recording


def find_recordings(path: Path, selection: Selection | None = None) -> list[Path]:
    """Return `path` if it is a recording, or else all the recordings below it."""

    def is_recording(folder: Path) -> bool:
        # One that lacks its events is opened too, which says so. Loose files of any kind make no sequence.
        layout = _layout(folder) or _layout(folder, needs_events=False)
        loose = layout is ANY_FOLDER and not (layout.fits(folder) and layout.picture_folder(folder) != folder)
        return _is_bag(folder) or bool(layout and not loose)

    def has_pictures_elsewhere(folder: Path) -> bool:
        """Where a sequence is spread over several folders, the one with its pictures stands for it."""
        pictures = layout.picture_folder(folder) if (layout := _layout(folder)) else None
        return bool(pictures and ".." in pictures.relative_to(folder).parts)

    def below(folder: Path) -> Iterator[Path]:
        for entry in sorted(folder.glob("[!.]*")):
            if entry.is_dir() and not is_recording(entry):
                yield from below(entry)
            elif entry.is_dir():
                yield from [] if has_pictures_elsewhere(entry) else [entry]
            # An npz file in a dataset's folders is one interval's events, not a recording.
            elif entry.suffix.lower() in WITH_FRAMES and (entry.suffix != ".npz" or folder == path):
                yield entry

    if not path.is_dir() or (selection and (selection.events or selection.frame_times)) or is_recording(path):
        return [path]
    if found := list(below(path)) or [path] * bool(ANY_FOLDER.find(path, ANY_FOLDER.events)):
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
            writer: Writer = load(_WRITERS[kind])(draft, **{"source": source, **bag_options} if kind == "bag" else {})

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
