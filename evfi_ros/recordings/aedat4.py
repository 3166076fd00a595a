"""iniVation's AEDAT4 files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import aedat
import numpy as np

from evfi_ros.errors import EvfiError
from evfi_ros.items import TRIGGER, Events, Frame, Item
from evfi_ros.recordings.base import Recording

_EDGES = {2: 0, 1: 1}  # The sources "external signal", falling and rising.


class Aedat4(Recording):
    kind = "AEDAT4"

    def stored(self) -> Iterator[Item]:
        decoder = aedat.Decoder(str(self.path))
        streams = decoder.id_to_stream()
        chosen = {
            _only(streams, "frame", self.selection.image_topic),
            _only(streams, "events", self.selection.events_topic),
        }
        return self.until_damaged(self._items(decoder, streams, chosen))

    def _items(self, decoder: Any, streams: dict[int, Any], chosen: set[int | None]) -> Iterator[Item]:
        for packet in decoder:
            stream = streams[packet["stream_id"]]
            if "triggers" in packet:
                edges = [(1000 * t, _EDGES[source], 0) for t, source in packet["triggers"].tolist() if source in _EDGES]
                yield Events(*Events.none().columns, triggers=np.array(edges, TRIGGER))
            elif packet["stream_id"] not in chosen:
                continue
            elif "frame" in packet:
                frame = packet["frame"]
                opened, closed = frame["exposure_begin_t"], frame["exposure_end_t"]
                pixels = frame["pixels"] if frame["pixels"].ndim == 2 else frame["pixels"][..., :3]
                yield Frame(500 * (opened + closed) if opened and closed else 1000 * frame["t"], pixels)
            else:
                events = packet["events"]
                t = events["t"].astype(np.int64) * 1000
                yield Events(t, events["x"], events["y"], events["on"], (stream["width"], stream["height"]))


def _only(streams: dict[int, Any], kind: str, wanted: str | None) -> int | None:
    candidates = sorted(number for number, stream in streams.items() if stream["type"] == kind)
    fitting = [number for number in candidates if wanted in (None, str(number))]
    if len(fitting) > 1 or (wanted and not fitting):
        flag = "--image-topic" if kind == "frame" else "--events-topic"
        raise EvfiError(f"has the {kind} streams {candidates}; pass one of these numbers as {flag}")
    return fitting[0] if fitting else None
