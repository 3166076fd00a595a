"""iniVation's AEDAT4 files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import aedat
import numpy as np

from evfi_ros.errors import UndecidedError
from evfi_ros.items import TRIGGER, Events, Frame, Item, check_size
from evfi_ros.recordings.aedat4_index import PacketIndex
from evfi_ros.recordings.base import Recording, Selection, cut, in_time_order, merged, start_of

_EDGES = {2: 0, 1: 1}  # The sources "external signal", falling and rising.


class Aedat4(Recording):
    kind = "AEDAT4"

    def __init__(self, path: Path, selection: Selection) -> None:
        super().__init__(path, selection)
        self._streams = streams = aedat.Decoder(str(path)).id_to_stream()
        self._chosen = {
            _only(streams, "frame", selection.image_topic),
            _only(streams, "events", selection.events_topic),
        }

    def stored(self) -> Iterator[Item]:
        return self.until_damaged(self._items(aedat.Decoder(str(self.path))))

    def selected(self) -> Iterator[Item]:
        if not self.selection.start:
            return cut(self._ordered(self.stored()), self.selection)
        starts = (start_of(item, None) for item in self._ordered(self.stored()))
        origin = next((t for t in starts if t is not None), 0)
        streams = [key for key, stream in self._streams.items() if key in self._chosen or stream["type"] == "triggers"]
        packets = PacketIndex(self.path).packets(streams, self.selection.span(origin)[0])
        return cut(self._ordered(self.until_damaged(self._items(packets))), self.selection, origin)

    def _ordered(self, items: Iterator[Item]) -> Iterator[Item]:
        """Without frames, no events need be held back for them."""
        has_frames = any(stream["type"] == "frame" for stream in self._streams.values())
        return in_time_order(items) if has_frames else merged(iter(()), cast("Iterator[Events]", items))

    def _items(self, packets: Iterable[Any]) -> Iterator[Item]:
        for packet in packets:
            stream = self._streams[packet["stream_id"]]
            if "triggers" in packet:
                edges = [(1000 * t, _EDGES[source], 0) for t, source in packet["triggers"].tolist() if source in _EDGES]
                yield Events(*Events.none().columns, triggers=np.array(edges, TRIGGER))
            elif packet["stream_id"] not in self._chosen:
                continue
            elif "frame" in packet:
                frame = packet["frame"]
                opened, closed = frame["exposure_begin_t"], frame["exposure_end_t"]
                pixels = frame["pixels"] if frame["pixels"].ndim == 2 else frame["pixels"][..., :3]
                if 0 < opened <= closed:
                    yield Frame(500 * (opened + closed), pixels, 1000 * (closed - opened))
                else:
                    yield Frame(1000 * frame["t"], pixels)
            else:
                events = packet["events"]
                t, size = events["t"].view(np.int64) * 1000, check_size(stream["width"], stream["height"])
                yield Events.trusted(
                    t, events["x"].copy(), events["y"].copy(), events["on"].astype(np.uint8), size=size
                )


def _only(streams: dict[int, Any], kind: str, wanted: str | None) -> int | None:
    candidates = sorted(number for number, stream in streams.items() if stream["type"] == kind)
    fitting = [number for number in candidates if wanted in (None, str(number))]
    if len(fitting) > 1 or (wanted and candidates and not fitting):
        option = "image_topic" if kind == "frame" else "events_topic"
        raise UndecidedError(f"has {len(candidates)} {kind} streams", option, list(map(str, candidates)))
    return fitting[0] if fitting else None
