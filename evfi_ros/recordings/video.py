"""Video files."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import SECOND, Frame, Item
from evfi_ros.recordings.pictures import as_rgb
from evfi_ros.recordings.playback import Playback
from evfi_ros.white import eight_bits

_TICKS = 90_000


def read_video(path: Path) -> Iterator[Frame]:
    with blame(path), path.open("rb") as file, av.open(file, "r") as container:
        if not container.streams.video:
            raise EvfiError("holds no video")
        stream = container.streams.video[0]
        for index, frame in enumerate(container.decode(stream)):
            seconds = index / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            yield Frame(round(seconds * SECOND), frame.to_ndarray(format="rgb24"))


class VideoWriter:
    """Writes H.264 that plays in a browser, with every frame at its own time."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(str(path.absolute()), "w", options={"movflags": "faststart"})
        self._stream: av.VideoStream | None = None
        self._path, self._playback = path, Playback()
        self._origin, self._tick, self._count = 0, -1, 0

    def write(self, item: Item) -> None:
        if not isinstance(item, Frame):
            raise EvfiError("a video cannot hold events; write a bag, an .npz file or a folder")
        (width, height), t = item.size, self._playback.time_of(item.t)
        image = np.pad(as_rgb(eight_bits(item.image, item.white)), ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._stream is None:
            self._stream = self._container.add_stream("h264", options={"crf": "17", "preset": "veryfast", "bf": "0"})
            codec = self._stream.codec_context
            codec.height, codec.width = image.shape[:2]
            codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, _TICKS)
            self._origin = t
        tick = max((t - self._origin) * _TICKS // SECOND, self._tick + 1)
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts, frame.time_base, self._tick = tick, Fraction(1, _TICKS), tick
        self._container.mux(self._stream.encode(frame))
        self._count += 1

    def finish(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())
        self.close()

    def reads_back(self) -> bool:
        with self._path.open("rb") as file, av.open(file, "r") as container:
            return sum(packet.size > 0 for packet in container.demux(video=0)) == self._count

    def close(self) -> None:
        self._container.close()
