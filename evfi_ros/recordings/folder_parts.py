"""Gathering a recording's parts from a folder, and from the files that the user names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from evfi_ros.errors import EvfiError, UndecidedError, blame
from evfi_ros.files import numbered
from evfi_ros.items import SECOND, Columns, Events
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.datasets import ANY_FOLDER, NAMED_PICTURES, OURS, Layout
from evfi_ros.recordings.file_formats import VIDEOS, load, open_file
from evfi_ros.recordings.npy import open_npy
from evfi_ros.recordings.pictures import SUFFIXES
from evfi_ros.recordings.sources import EventsOf, EventSource, FrameSource, Parts, Pictures, Stamps
from evfi_ros.recordings.stamps import read_columns, read_stamps
from evfi_ros.recordings.tables import EventTable

_TABLES = (".npz", ".npy")
_MOST_LISTED = 12


class EventFolder(EventTable):
    """Numbered files of events. A position is one file, and one that is broken leaves a gap."""

    batch = probe = 1

    def __init__(self, path: Path, paths: list[Path]) -> None:
        super().__init__(path, len(paths))
        self.paths = paths

    def columns(self, start: int, stop: int, unit: int | None) -> Columns:
        path = self.paths[start]
        try:
            table = _events_in(open_file(path, Selection()))
            assert isinstance(table, EventTable)
            with blame(path):
                return table.columns(0, table.length, unit)
        except EvfiError as error:
            raise EvfiError(str(error).replace(str(path), f"{path.parent.name}/{path.name}", 1)) from error

    def _probe(self, start: int) -> Columns:
        try:
            return super()._probe(start)
        except EvfiError:
            return Events.none().columns

    def batches(self, start: int | None = None) -> Iterator[Events]:
        for position in range(self._position(start), self.length):
            self.progress = position / self.length
            try:
                yield self.events(position, position + 1)
            except EvfiError as error:
                self.note(f"{error}; its events are missing")

    def files(self) -> list[Path]:
        return [self.path, *self.paths]


def _events_in(opened: Recording | Parts) -> EventSource:
    if isinstance(opened, Recording):
        return EventsOf(opened)
    if not opened.events:
        raise EvfiError("holds no events")
    return opened.events


def _open_events(parts: Parts, path: Path, selection: Selection) -> EventSource:
    topics = Selection(image_topic=selection.image_topic, events_topic=selection.events_topic)
    with blame(path):
        if not path.is_dir():
            if isinstance(file := open_file(path, topics), Parts):
                parts.opened.push(file.opened)
            return _events_in(file)
        if paths := numbered(path, _TABLES):
            return EventFolder(path, paths)
        if numbered(path, (".db3", ".mcap", ".zstd")):
            return EventsOf(load("bag.Bag")(path, topics))
        raise UndecidedError(f"holds {_listed(path)}, but no npz or npy files", "events", hint="FILE, the events' own")


def _listed(folder: Path) -> str:
    names = sorted(path.name for path in folder.glob("[!.]*"))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more or "nothing"


def _take_stamps(parts: Parts, path: Path, folders: list[Path]) -> None:
    """Where the file's rows name their pictures, they say which pictures there are, and in which order."""
    parts.files.append(path)
    if path.suffix.lower() == ".npy":
        with blame(path):
            parts.stamps = Stamps.of(path.name, open_npy(path)[:])
        return
    parts.stamps, names = read_stamps(path)
    if names and (parts.frames is None or isinstance(parts.frames, Pictures)):
        by_name = {picture.name: picture for picture in (parts.frames.paths if parts.frames else ())}
        folder = next((folder for folder in (path.parent, *folders) if (folder / names[0]).exists()), None)
        pictures = [folder / name if folder else by_name.get(Path(name).name, path.parent / name) for name in names]
        if missing := [name for name, picture in zip(names, pictures, strict=True) if not picture.exists()]:
            raise EvfiError(f"{path}: names {len(names)} pictures, of which {len(missing)} are missing: {missing[0]}")
        if len(by_name) > len(pictures):
            parts.notes.append(
                f"has {len(by_name)} pictures, but {path.name} names {len(names)}; the rest are left out"
            )
        parts.frames = Pictures(pictures)


def with_given_files(parts: Parts, selection: Selection, folders: list[Path] | None = None) -> Parts:
    """Replace the parts that `events` and `frame_times` name."""
    if selection.events:
        parts.events, parts.aligned = _open_events(parts, selection.events.expanduser(), selection), False
        parts.facts["event file"] = " ".join(
            filter(None, [str(parts.events.path), parts.events.kind and f"({parts.events.kind})"])
        )
    if selection.frame_times:
        _take_stamps(parts, selection.frame_times.expanduser(), folders or [])
    return parts


def _only(found: list[Path], what: str, option: str) -> Path | None:
    if len(found) > 1:
        raise UndecidedError(f"has several {what}", option, list(map(str, found)))
    return found[0] if found else None


def _frames(path: Path, layout: Layout) -> FrameSource | None:
    if pictures := layout.picture_folder(path):
        return Pictures(numbered(pictures, SUFFIXES))
    videos = numbered(path, VIDEOS) if layout is ANY_FOLDER else []
    return load("video.Video")(videos[0]) if len(videos) == 1 else None


def folder_parts(path: Path, selection: Selection, layout: Layout) -> Parts:
    parts = Parts(layout.name, _frames(path, layout), aligned=layout.aligned)
    if not (
        parts.frames or selection.frame_times or (path / NAMED_PICTURES.events).exists() or layout is NAMED_PICTURES
    ):
        raise EvfiError(
            f"is not a recording: it holds {_listed(path)}, but no bag, no pictures and no video of its own"
        )
    with parts.closed_on_error():
        _take_files(parts, path, selection, layout)
    return parts


def _take_files(parts: Parts, path: Path, selection: Selection, layout: Layout) -> None:
    stamps = None if selection.frame_times else _only(layout.find(path, layout.stamps), "files of times", "frame_times")
    events = None if selection.events else _only(layout.find(path, layout.events), "files of events", "events")
    if stamps:
        _take_stamps(parts, stamps, [path])
    if events:
        parts.events = _open_events(parts, events, selection)
        parts.facts["event file"] = str(events)
    elif not selection.events and layout is not OURS:
        parts.notes.append("has no event file beside its frames; name one with --events")
    with_given_files(parts, selection, [path])
    if parts.stamps and not parts.frames:
        raise EvfiError(f"has {len(parts.stamps.values)} times in {parts.stamps.origin}, but no pictures")
    if layout.rate and parts.frames and not selection.frame_times:
        times = [index * SECOND // layout.rate for index in range(len(parts.frames))]
        parts.stamps = Stamps(f"the dataset's rate of {layout.rate} Hz", times, 1)
    elif parts.stamps and stamps:
        parts.stamps = replace(parts.stamps, unit=1 if layout is OURS else None, usual_unit=layout.units[0])
        _take_exposures(parts, path, layout)
    if events and isinstance(table := parts.events, EventTable):
        table.unit = 1 if layout.rate or layout is OURS else table.unit
        table.usual_unit, table.subpixels = layout.units[1] or table.usual_unit, layout.subpixels
    _take_calibration(parts, path, layout)


def _take_exposures(parts: Parts, path: Path, layout: Layout) -> None:
    if not (parts.stamps and layout.exposures and (found := layout.find(path, layout.exposures[0]))):
        return
    (_, column, unit), columns = layout.exposures, read_columns(found[0])[0]
    parts.files.append(found[0])
    if len(columns) <= (1 if column is None else column) or len(columns[0]) != len(parts.stamps.values):
        counts = f"{len(parts.stamps.values)} stamps, but {found[0].name} has {len(columns[0])} rows of {len(columns)}"
        parts.notes.append(f"has {counts}, so it gave no exposures")
        return
    lengths = [end - start for start, end in zip(*columns[:2], strict=True)] if column is None else columns[column]
    parts.stamps.exposures = [round(length * unit) for length in lengths]


def _take_calibration(parts: Parts, path: Path, layout: Layout) -> None:
    found = layout.find(path, layout.calibration)
    if len(found) == 1 and layout.cameras:
        parts.settings = {
            "calibration": str(found[0]),
            "event_camera": layout.cameras[0],
            "frame_camera": layout.cameras[1],
        }
        parts.files.append(found[0])
    elif layout.cameras:
        which = f"several ({', '.join(map(str, found))})" if found else "none beside it"
        flags = "--event-camera {} --frame-camera {}".format(*layout.cameras)
        parts.facts["calibration"] = f"{which}; pass the dataset's own as --calibration FILE {flags}"
