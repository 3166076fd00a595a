"""Our npz layout, and events in any npz or npy file.

Ours has `frames`, `frame_t`, the events' `t`, `x`, `y` and `p`, and perhaps `exposure` and `event_size`.
"""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from evfi_ros.errors import EvfiError
from evfi_ros.items import Array, Frame, Item, check_size
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.npy import Archive, open_npy
from evfi_ros.recordings.sources import FrameArray, Parts, Stamps
from evfi_ros.recordings.tables import ArrayTable

_LAYOUT = "the layout is frames, frame_t, t, x, y and p"


def _events(path: Path, archive: Archive) -> ArrayTable | None:
    table = ArrayTable.of(path, archive)
    if not table and ("events" in archive or len(archive) == 1):
        table = ArrayTable.of(path, archive["events" if "events" in archive else next(iter(archive))])
    if table:
        if not all(array.seeks for array in table.arrays):
            table.seeks, table.probe = False, table.batch
        table.size = check_size(*archive["event_size"][:].tolist()) if "event_size" in archive else None
    return table


def _surely_nanoseconds(table: ArrayTable, frame_t: Array) -> bool:
    """Judge by the first events' rate, since the last one's time takes unpacking all of a compressed file."""
    if table.seeks or table.usual_unit != 1 or not (table.probes and len(frame_t)):
        return False
    t = table.probes[0][0]
    return bool(np.ptp(np.quantile(t, [0.25, 0.75])) * 2 * table.length / len(t) > 0.05 * np.ptp(frame_t))


def npz(path: Path, _: Selection) -> Parts:
    archive = Archive(path)
    parts, has_frames = Parts("npz", events=_events(path, archive)), "frames" in archive
    if not parts.events and (not has_frames or set("txyp") & set(archive)):
        raise EvfiError(f"holds {', '.join(sorted(archive)) or 'nothing'}, but {_LAYOUT}")
    if has_frames:
        parts.frames, parts.aligned = FrameArray("frames", archive["frames"]), True
        if isinstance(parts.events, ArrayTable):
            parts.events.usual_unit = 1 if parts.events.arrays[0].dtype.kind in "iu" else None
        if "frame_t" in archive:
            times = archive["frame_t"][:]
            exposures = archive["exposure"][:] if "exposure" in archive else np.zeros(len(times), int)
            if exposures.shape != times.shape[:1] or exposures.dtype.kind not in "iu":
                raise EvfiError(f"exposure must be integer nanoseconds, one for each of the {len(times)} frames")
            unit = None if times.dtype.kind == "f" else 1
            parts.stamps = Stamps.of("frame_t", times, unit=unit, exposures=exposures.tolist())
            if isinstance(parts.events, ArrayTable) and unit and _surely_nanoseconds(parts.events, times):
                parts.events.unit = 1
    return parts


def npy_events(path: Path, _: Selection) -> Parts:
    array = open_npy(path)
    truncated = array.shorten_to_file()
    if not (table := ArrayTable.of(path, array)):
        raise EvfiError(f"is {array.dtype} {array.shape}, but events are N x 4, or records with t, x, y and p")
    table.truncated = truncated
    return Parts("npy", events=table)


class NpzWriter:
    """Keeps the arrays in temporary files, because an array's header needs its length."""

    def __init__(self, path: Path) -> None:
        self._path, self._has_exposures = path, False
        self._folder = tempfile.TemporaryDirectory(dir=path.parent)
        self._arrays: dict[str, tuple[np.dtype[np.generic], tuple[int, ...]]] = {}

    def write(self, item: Item) -> None:
        if isinstance(item, Frame):
            self._append(frames=item.image[None], frame_t=np.array([item.t], np.int64))
            self._append(synthesized=np.array([item.synthesized]), exposure=np.array([item.exposure or 0], np.int64))
            self._has_exposures |= item.exposure is not None
            if item.confidence is not None:
                self._append(confidence=item.confidence[None])
        else:
            self._append(**dict(zip("txyp", item.columns, strict=True)))
            if item.size and "event_size" not in self._arrays:
                self._append(event_size=np.array(item.size))

    def _append(self, **arrays: Array) -> None:
        for name, rows in arrays.items():
            dtype, shape = self._arrays.get(name, (rows.dtype, (0, *rows.shape[1:])))
            if (dtype, shape[1:]) != (rows.dtype, rows.shape[1:]):
                raise EvfiError("the frames change size or type, which an npz file cannot hold; write a bag or images")
            self._arrays[name] = dtype, (shape[0] + len(rows), *shape[1:])
            with Path(self._folder.name, name).open("ab") as file:
                file.write(np.ascontiguousarray(rows).data)

    def finish(self) -> None:
        if not self._has_exposures:
            self._arrays.pop("exposure", None)
        with ZipFile(self._path, "w") as archive:
            for name, (dtype, shape) in self._arrays.items():
                with (
                    archive.open(f"{name}.npy", "w", force_zip64=True) as member,
                    Path(self._folder.name, name).open("rb") as file,
                ):
                    npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                    shutil.copyfileobj(file, member, 1 << 20)

    def reads_back(self) -> bool:
        arrays = Archive(self._path)
        shapes_hold = all(arrays[name].shape == shape for name, (_, shape) in self._arrays.items())
        with ZipFile(self._path) as archive:
            return shapes_hold and archive.testzip() is None

    def close(self) -> None:
        self._folder.cleanup()
