"""`evfi interpolate`."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from evfi_ros.cli.common import (
    DEFAULTS,
    EVERYTHING,
    Output,
    SelectionFlags,
    Switch,
    flags_without,
    with_one_white,
    with_progress,
)
from evfi_ros.errors import EvfiError
from evfi_ros.items import SECOND, Array, Frame, Item, SyncedFrame
from evfi_ros.recordings.bag import Bag
from evfi_ros.recordings.camera_info import Source, for_view
from evfi_ros.recordings.formats import Format, open_recording, output_format, writing
from evfi_ros.stream.frame_order import CERTAIN_RESTART
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.offset_search import prepare
from evfi_ros.stream.requests import SYNC_HISTORY
from evfi_ros.stream.settings import Settings


def interpolate(
    recording: Path,
    /,
    *,
    output: Output,
    kind: Annotated[Format | None, Parameter(name="--format")] = None,
    sync_topic: str | None = None,
    force: Switch = False,
    settings: Annotated[Settings, flags_without("history")] = DEFAULTS,
    selection: SelectionFlags = EVERYTHING,
) -> None:
    """Turn a recording into one with more frames.

    Args:
        recording: A bag, an AEDAT, npz or HDF5 file, a dataset's sequence, or pictures or a video with --events.
        output: An .mp4, .npz, .mcap, .db3 or .bag file, or a folder.
        kind: What a folder holds. Default: a ROS 2 bag if the input is a bag, or else PNG images.
        sync_topic: Make a frame at each of this topic's stamps. A bag gets them as well, other outputs only them.
        force: Replace the output if it exists.
    """
    started = time.perf_counter()
    source = open_recording(recording, selection)
    kind, stamps = output_format(output, source, kind), source.stamps(sync_topic) if sync_topic else None
    arguments = vars(with_one_white(settings, source) if kind == "mp4" else source.with_own_settings(settings))
    only_synced = stamps is not None and kind != "bag"
    if stamps is not None:
        arguments = arguments | {"history": SYNC_HISTORY} | ({"factor": 1, "rate": None} if only_synced else {})
    stream, written = Interpolator(**arguments), Counter[str]()

    def adapt_info(info: Any) -> Any:
        return for_view(info, Source(source.style, *stream.alignment.framing))

    with writing(output, kind, force=force, source=source, adapt_info=adapt_info) as write:
        prepare(stream, source)
        items = with_progress(source, recording.name, source)
        if kind == "bag" and not isinstance(source, Bag):  # A bag's own messages are copied as they are.
            items = _writing_events(items, write)
        for frame in stream.run(items if stamps is None else _syncing(items, stream, stamps)):
            if stream.ordering.starved:
                raise EvfiError(f"{recording}: its events did not fit in memory; raise --buffer-megabytes")
            if isinstance(frame, SyncedFrame) or not only_synced:
                write(frame)
                written.update(frames=1, made=int(frame.synthesized), synced=int(isinstance(frame, SyncedFrame)))
        if not stream.counts["keyframes"]:
            raise EvfiError(f"{recording}: has no frames to interpolate; evfi info shows what it holds")
        if stamps is not None and not written["synced"]:
            raise EvfiError(f"{recording}: {sync_topic} has no header, or its stamps are not on the frames' clock")
    counts = stream.counts
    if stamps is not None and written["synced"] < len(stamps):
        source.note(f"{len(stamps) - written['synced']} stamps of {sync_topic} lie outside the frames, and got none")
    if counts["gaps"]:
        longest = stream.ordering.longest_gap / SECOND
        source.note(f"{counts['gaps']} gaps between frames, of up to {longest:.1f} s, were too long to get any frames")
    if counts["late_keyframes"]:
        source.note(f"{counts['late_keyframes']} frames were left out, because their stamps did not increase")
    print(
        f"{output} ({kind}): {written['frames']} frames, {written['made']} of them made, "
        f"in {time.perf_counter() - started:.1f} s"
    )
    if written["made"] and (intervals := stream.judge.counts["intervals"]):
        print(f"events were used in {100 * stream.judge.counts['with_events'] // intervals}% of {intervals} intervals")


def _writing_events(items: Iterable[Item], write: Callable[[Item], None]) -> Iterator[Item]:
    for item in items:
        if not isinstance(item, Frame):
            write(item)
        yield item


def _syncing(items: Iterable[Item], stream: Interpolator, stamps: Array) -> Iterator[Item]:
    """Pass the items on, and after each frame ask for the stamps since the one before."""
    before = None
    for item in items:
        yield item
        if isinstance(item, Frame):
            first, stop = np.searchsorted(stamps, (item.t - 1 if before is None else before, item.t), "right")
            for t in stamps[first:stop]:
                stream.sync(t)
            before = item.t if before is None or not 0 <= before - item.t < CERTAIN_RESTART else before
