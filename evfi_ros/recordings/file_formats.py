"""The table of files that are read. Each reader is imported only when a file needs it."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from evfi_ros.errors import EvfiError, blame
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.sources import Parts

VIDEOS = (".mp4", ".mkv", ".avi", ".mov", ".webm", ".m4v")
_TABLE = {
    "bag.Bag": (".bag", ".db3", ".mcap"),
    "aedat4.Aedat4": (".aedat4",),
    "older_aedat.aedat": (".aedat", ".aedat2", ".aedat3"),
    "hdf5.hdf5": (".h5", ".hdf5"),
    "npz.npz": (".npz",),
    "npz.npy_events": (".npy",),
    "prophesee.raw": (".raw",),
    "prophesee.dat": (".dat",),
    "text.text": (".txt", ".csv", ".tsv"),
    "video.video": VIDEOS,
}
_READERS = {suffix: reader for reader, suffixes in _TABLE.items() for suffix in suffixes}
WITH_FRAMES = (".bag", ".db3", ".mcap", ".aedat4", ".aedat", ".h5", ".hdf5", ".npz")  # They can hold both streams.


def load(name: str) -> Any:
    module, attribute = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), attribute)


def open_file(path: Path, selection: Selection) -> Recording | Parts:
    """Return a `Recording` if frames and events are interleaved in it, or else the parts that it holds."""
    with blame(path):
        if not path.exists():
            raise EvfiError("no such file or folder")
        if path.is_file() and not path.stat().st_size:
            raise EvfiError("is empty")
        if path.suffix.lower() not in _READERS:
            raise EvfiError(f"is not a recording: expected a folder, or a file that ends in {', '.join(_READERS)}")
        return load(_READERS[path.suffix.lower()])(path, selection)
