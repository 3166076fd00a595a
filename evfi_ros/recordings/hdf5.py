"""HDF5 files: Prophesee's, the datasets', and any other whose events are columns, records or N x 4."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  It registers Blosc and the other filters that datasets are compressed with.
import numpy as np

from evfi_ros.errors import EvfiError, UndecidedError
from evfi_ros.events import ecf
from evfi_ros.items import SECOND, TRIGGER, Array, Columns, Events, check_size
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.prophesee import geometry
from evfi_ros.recordings.sources import FrameArray, FrameSource, Parts, Stamps, grey_or_rgb
from evfi_ros.recordings.tables import ArrayTable, named_columns, nanoseconds

_CACHE, _FRAME_CACHE = 1 << 20, 64 << 20  # Bytes of unpacked chunks. One chunk may hold parts of many frames.
_LONGEST_BATCH = 1 << 22
_DEEPEST = 3


@dataclass(frozen=True)
class _Layout:
    """The paths inside a file. `{}` in `stamps` stands for the frames' path."""

    name: str
    events: str
    unit: int
    frames: str = ""
    stamps: str = ""
    bgr: bool = False


_LAYOUTS = (
    _Layout("MVSEC", "davis/left/events", SECOND, "davis/left/image_raw", "{}_ts"),
    _Layout("M3ED", "prophesee/left", 1000, "ovc/left/data", "ovc/ts", bgr=True),
    _Layout("Prophesee HDF5", "CD/events", 1000),
)


class _Prophesee(ArrayTable):
    """Its events may be compressed with ECF, and its triggers are in a table of their own."""

    has_triggers = True

    def __init__(self, path: Path, events: Any) -> None:
        super().__init__(path, [events], "txyp")
        self.unit = 1000
        stated = events.file.attrs.get("geometry", "")
        self.size = geometry(stated.decode() if isinstance(stated, bytes) else str(stated))
        filters = events.id.get_create_plist()
        self._is_ecf = any(filters.get_filter(index)[0] == ecf.FILTER for index in range(filters.get_nfilters()))

    def columns(self, start: int, stop: int, unit: int | None) -> Columns:
        if not self._is_ecf:
            return super().columns(start, stop, unit)
        events, rows = self.arrays[0], self.arrays[0].chunks[0]
        chunks = []
        for first in range(start // rows * rows, stop, rows):
            skipped, data = events.id.read_direct_chunk((first,))
            plain = np.frombuffer(data, events.dtype if skipped else np.uint8)
            chunk = [plain[name] for name in "txyp"] if skipped else ecf.decode_chunk(plain)
            chunks.append([column[max(start - first, 0) : stop - first] for column in chunk])
        t, x, y, p = map(np.concatenate, zip(*chunks, strict=True))
        return nanoseconds(t, unit), x, y, p

    @cached_property
    def _edges(self) -> Array:
        table = self.arrays[0].file.get("EXT_TRIGGER/events")
        edges = np.empty(0 if table is None else len(table), TRIGGER)
        if len(edges):
            edges["t"], edges["edge"], edges["channel"] = 1000 * table["t"], table["p"], table["id"]
        return np.sort(edges)

    def triggers(self) -> Array:
        return self._edges

    def batches(self, start: int | None = None) -> Iterator[Events]:
        sent = 0
        for events in super().batches(start):
            reached = int(np.searchsorted(self._edges["t"], events.t[-1], "right")) if len(events) else sent
            yield Events.trusted(*events.columns, size=events.size, triggers=self._edges[sent:reached])
            sent = max(reached, sent)
        yield Events.trusted(*Events.none().columns, size=self.size, triggers=self._edges[sent:])


class _ImageGroup(FrameSource):
    """The frames of event_utils, in which HQF is often passed on: an array for each, in OpenCV's colours."""

    kind = "frames"

    def __init__(self, group: Any) -> None:
        self._group, self._names = group, sorted(group)

    def __len__(self) -> int:
        return len(self._names)

    def image(self, index: int) -> Array:
        image = self._group[self._names[index]]
        check_size(*image.shape[1::-1])
        return grey_or_rgb(image[()], bgr=True)

    def stamps(self) -> Stamps:
        times = np.array([self._group[name].attrs["timestamp"] for name in self._names])
        return Stamps.of("the images' attributes", times, usual_unit=SECOND)


def _event_paths(node: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(node, h5py.Group):
        if named_columns(node):
            yield node.name.strip("/")
        elif depth < _DEEPEST:
            # Links may lead to other files.
            for name in (name for name in node if isinstance(node.get(name, getlink=True), h5py.HardLink)):
                yield from _event_paths(node[name], depth + 1)
    elif named_columns(getattr(node.dtype, "names", None) or ()) or ("event" in node.name and node.shape[1:] == (4,)):
        yield node.name.strip("/")


def _events(path: Path, file: Any, wanted: str | None, usual: str) -> tuple[ArrayTable, dict[str, str]]:
    candidates = [name or "/" for name in _event_paths(file)]
    if not candidates:
        raise EvfiError(f"holds {', '.join(file) or 'nothing':.200}, but no t, x, y and p, as arrays or as columns")
    name = (wanted.strip("/") or "/") if wanted else usual or (candidates[0] if len(candidates) == 1 else "")
    if name not in candidates:
        raise UndecidedError(
            f"has no events at {wanted}" if wanted else "has several sets of events", "events_topic", candidates
        )
    node = file[name]
    table = _Prophesee(path, node) if name == "CD/events" else ArrayTable.of(path, node)
    assert table
    rows = (table.arrays[0].chunks or (1,))[0]  # A batch of whole chunks unpacks each only once.
    table.batch = min(-(-table.batch // rows) * rows, _LONGEST_BATCH)
    if "t_offset" in file:
        table.offset, table.usual_unit = int(np.ravel(file["t_offset"][()])[0]), 1000
    height, width = np.ravel(file.attrs.get("sensor_resolution", (0, 0)))[:2]
    stated = node.get("calib/resolution") if isinstance(node, h5py.Group) else None
    table.size = check_size(width, height) if width else check_size(*stated[:2]) if stated else table.size
    others = ", ".join(other for other in candidates if other != name)
    return table, {"event topic": name + f" (not {others})" * bool(others)}


def _cached(file: Any, name: str) -> Any:
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(10_007, _FRAME_CACHE, 1.0)
    return h5py.Dataset(h5py.h5d.open(file.id, name.encode(), access))


def hdf5(path: Path, selection: Selection) -> Parts:
    try:
        file = h5py.File(path, rdcc_nbytes=_CACHE)
    except OSError as error:
        if "truncated" in str(error):
            raise EvfiError("is truncated, and HDF5 cannot read any of such a file; copy it again") from error
        raise
    parts = Parts("HDF5")
    with parts.closed_on_error():
        _find_parts(parts, path, parts.opened.enter_context(file), selection)
    return parts


def _find_parts(parts: Parts, path: Path, file: Any, selection: Selection) -> None:
    layout = next((layout for layout in _LAYOUTS if layout.events in file), None)
    table, facts = _events(path, file, selection.events_topic, layout.events if layout else "")
    parts.events, parts.facts = table, facts
    if layout:
        parts.kind, table.usual_unit = layout.name, layout.unit
    if layout and layout.frames:
        name = (selection.image_topic or layout.frames).strip("/")
        if name in file:
            stamps = layout.stamps.format(name)
            parts.frames, facts["image topic"] = FrameArray(name, _cached(file, name), bgr=layout.bgr), name
            parts.stamps = Stamps.of(stamps, file[stamps][()], usual_unit=layout.unit) if stamps in file else None
            cameras = {"event_camera": facts["event topic"].split()[0], "frame_camera": name.rpartition("/")[0]}
            if all(f"{camera}/calib" in file for camera in cameras.values()):
                parts.settings = {"calibration": str(path), **cameras}
        elif selection.image_topic:
            raise EvfiError(f"has no frames at {name}; the usual ones are at {layout.frames}")
    elif isinstance(file.get("images"), h5py.Group) and len(file["images"]):
        parts.frames = images = _ImageGroup(file["images"])
        parts.kind, parts.stamps = "HDF5 (event_utils)", images.stamps()
