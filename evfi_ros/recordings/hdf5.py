"""The HDF5 layout of event_utils, in which HQF is often passed on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import Events, Frame, Item, check_size
from evfi_ros.recordings.base import Recording, merged
from evfi_ros.recordings.text import seconds_to_nanoseconds

_BATCH = 1 << 16
_COLUMNS = ("events/ts", "events/xs", "events/ys", "events/ps")


class Hdf5(Recording):
    kind = "HDF5 (event_utils)"

    def stored(self) -> Iterator[Item]:
        with h5py.File(self.path) as file:
            if missing := [name for name in _COLUMNS if name not in file]:
                raise EvfiError(f"has no {missing[0]}, so it is not in the event_utils layout")
            yield from merged(self._frames(file.get("images", {})), _events(file))

    def _frames(self, images: Any) -> Iterator[Frame]:
        for index, name in enumerate(sorted(images)):
            self.progress = index / len(images)
            check_size(*images[name].shape[1::-1])
            t, image = (
                seconds_to_nanoseconds(np.array([images[name].attrs["timestamp"]], np.float64))[0],
                images[name][()],
            )
            # The converter stores colour as OpenCV gives it.
            yield Frame(t, image[..., ::-1] if image.shape[2:] == (3,) else image.reshape(image.shape[:2]))


def _events(file: Any) -> Iterator[Events]:
    columns = [file[name] for name in _COLUMNS]
    height, width = file.attrs.get("sensor_resolution", (0, 0))[:2]
    for start in range(0, len(columns[0]), _BATCH):
        t, x, y, p = (column[start : start + _BATCH] for column in columns)
        yield Events(seconds_to_nanoseconds(t.astype(np.float64)), x, y, p, (width, height) if width else None)
