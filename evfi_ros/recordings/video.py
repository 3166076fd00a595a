"""Video files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import SECOND, Array, Frame, Item
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.pictures import as_rgb
from evfi_ros.recordings.playback import Playback
from evfi_ros.recordings.sources import FrameSource, Parts, Stamps
from evfi_ros.white import eight_bits

_TICKS = 90_000
_REORDERED = 16  # Frames, at most.
_INDEXED = ("mov", "matroska")  # FFmpeg seeks exactly in these.


def _video_stream(container: av.container.InputContainer) -> av.VideoStream:
    if not container.streams.video:
        raise EvfiError("holds no video")
    return container.streams.video[0]


def read_video(path: Path) -> Iterator[Frame]:
    with blame(path), path.open("rb") as file, av.open(file, "r") as container:
        stream = _video_stream(container)
        for index, frame in enumerate(container.decode(stream)):
            seconds = index / float(stream.guessed_rate or 25) if frame.time is None else frame.time
            yield Frame(round(seconds * SECOND), frame.to_ndarray(format="rgb24"))


class Video(FrameSource):
    """Its times are read from the packets, without decoding them."""

    kind = "video frames"

    def __init__(self, path: Path) -> None:
        self._path, packets = path, list[tuple[Any, bool]]()
        with path.open("rb") as file, av.open(file, "r") as container:
            stream = _video_stream(container)
            with suppress(av.FFmpegError):  # What comes before a cut is kept.
                packets.extend((p.pts, p.is_discard) for p in container.demux(stream) if p.size and not p.is_corrupt)
            ticks, rate = [tick for tick, hidden in packets if not hidden], Fraction(str(stream.guessed_rate or 25))
            if not ticks:
                raise EvfiError("holds no frames")
            self._has_ticks = None not in ticks and bool(stream.time_base)
            self._ticks: list[int] = sorted(ticks) if self._has_ticks else list(range(len(ticks)))
            step = Fraction(str(stream.time_base)) if self._has_ticks else 1 / rate
            # Matroska states a duration and no count. AVI counts the frames that its camera dropped, too.
            lasts = Fraction(container.duration or 0, av.time_base) if len(container.streams) == 1 else 0
            by_time = round((self._ticks[-1] - self._ticks[0]) * step * rate) + 1
            held = len(packets) if container.format.name.startswith("mov") else max(len(packets), by_time)
            self.missing = max((stream.frames or round(lasts * rate)) - held, 0)
        # Frames are not stored in their order, so a cut can leave some that follow a lost one.
        ends = range(max(len(ticks) - _REORDERED, 1), len(ticks)) if self.missing else ()
        whole = next((i for i in ends if (self._ticks[i] - self._ticks[i - 1]) * step * rate > 1.5), len(ticks))
        self._ticks, self.missing = self._ticks[:whole], self.missing + len(ticks) - whole
        self.own_stamps = Stamps("the video", [round((t - self._ticks[0]) * step * SECOND) for t in self._ticks], 1)

    def __len__(self) -> int:
        return len(self._ticks)

    def files(self) -> list[Path]:
        return [self._path]

    def images(self, first: int) -> Iterator[Array]:
        """Stop at a frame that cannot be decoded, so that none gets another's time."""
        with self._path.open("rb") as file, av.open(file, "r") as container, suppress(av.FFmpegError):
            stream = _video_stream(container)
            indexed = self._has_ticks and container.format.name.startswith(_INDEXED)
            if indexed and first:
                container.seek(self._ticks[first], stream=stream)
            packets = (packet for packet in container.demux(stream) if not packet.is_corrupt)
            frames: Iterator[av.VideoFrame] = (frame for packet in packets for frame in packet.decode())
            if indexed:
                frames = dropwhile(lambda frame: (frame.pts or 0) < self._ticks[first], frames)
            for tick, frame in zip(self._ticks[first:], islice(frames, 0 if indexed else first, None), strict=False):
                if indexed and frame.pts != tick:
                    return
                deep, grey = frame.format.components[0].bits > 8, frame.format.name.startswith("gray")
                yield frame.to_ndarray(format=(("rgb24", "rgb48le"), ("gray", "gray16le"))[grey][deep])


def video(path: Path, _: Selection) -> Parts:
    return Parts("video", Video(path))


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
