"""When a bag's frames were recorded, and so when the frames made from them belong, and with which `camera_info`."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from statistics import median

from evfi_ros.errors import BrokenMessageError
from evfi_ros.events.wire import AFTER_STAMP, WireReader
from evfi_ros.items import SECOND, Frame
from evfi_ros.recordings.bag import Bag
from evfi_ros.recordings.bag_storage import Message
from evfi_ros.recordings.base import NEVER
from evfi_ros.stream.frame_order import CERTAIN_RESTART, LONGEST_INTERVAL

_FURTHEST_INFO = 2 * SECOND  # Between recording an image and recording the `camera_info` with its stamp.


def stamped(bag: Bag, messages: Iterator[Message]) -> Iterator[tuple[int, Message]]:
    """Yield the messages that have a readable header, each with its stamp."""
    for message in bag.until_damaged(messages):
        with suppress(BrokenMessageError):
            yield WireReader(message[2], ros1=bag.storage.ros1).stamp(), message


class Timeline:
    """Stamps may be wrong, loop, or run at another speed than the recorder's clock, so only neighbours are compared.

    Attributes:
        keyframe: The number of the latest keyframe among the bag's images.
    """

    def __init__(self, bag: Bag) -> None:
        self._stamps: list[int] = []
        self._times: list[int] = []
        self.keyframe = -1
        infos, content = [], None
        messages = bag.storage.messages([x for x in (bag.images, bag.info_topic) if x], *bag.span)
        for stamp, (topic, t, data) in stamped(bag, chain(bag.info_before_start, messages)):
            if topic == bag.images:
                self._stamps.append(stamp)
                self._times.append(t)
            elif data[AFTER_STAMP:] != content:
                infos.append((stamp, t, data))
                content = data[AFTER_STAMP:]
        self._infos = sorted(self._with_their_images(infos), key=lambda info: info[0])
        steps = ((b[0] - a[0], b[1] - a[1]) for a, b in pairwise(zip(self._stamps, self._times, strict=True)))
        self._slowness = median([time / stamp for stamp, time in steps if 0 < stamp <= LONGEST_INTERVAL] or [1])

    def _with_their_images(self, infos: list[tuple[int, int, bytes]]) -> Iterator[tuple[int, bytes]]:
        times = defaultdict(list)
        for stamp, t in zip(self._stamps, self._times, strict=True):
            times[stamp].append(t)
        for stamp, t, data in infos:
            distance, image = min(((abs(each - t), each) for each in times[stamp]), default=(0, t))
            yield image if distance < _FURTHEST_INFO else t, data

    def info_at(self, t: int) -> bytes | None:
        """Return the `camera_info` in force at a record time, or else the first."""
        index = bisect_right(self._infos, t, key=lambda info: info[0])
        return self._infos[max(index - 1, 0)][1] if self._infos else None

    def time_of(self, frame: Frame) -> int:
        """Return the record time of the next frame on the image topic."""
        if frame.synthesized:
            return self._after(self.keyframe, frame.t)
        self.keyframe = self._stamps.index(frame.t, self.keyframe + 1)
        return self._times[self.keyframe]

    def time_of_synced(self, stamp: int) -> int:
        """Return the record time of a frame that may lie some keyframes back."""
        earlier = (i for i in range(self.keyframe, -1, -1) if 0 <= stamp - self._stamps[i] <= LONGEST_INTERVAL)
        return self._after(next(earlier, max(self.keyframe, 0)), stamp)

    def _after(self, before: int, stamp: int) -> int:
        stamps, times, end = self._stamps, self._times, NEVER
        for index in range(before + 1, len(stamps)):
            step = stamps[index] - stamps[before]
            if not -CERTAIN_RESTART < step <= LONGEST_INTERVAL or (step < 0 and self._begins_run(index, before)):
                end = times[index]
                break
            if stamps[index] > stamp and step > 0:
                return times[before] + max(stamp - stamps[before], 0) * (times[index] - times[before]) // step
            if step > 0:
                before = index
        # A prediction, with no keyframe after it in its run.
        return max(min(times[before] + round((stamp - stamps[before]) * self._slowness), end - 1), times[before])

    def _begins_run(self, index: int, before: int) -> bool:
        return any(
            self._stamps[index] < following < self._stamps[before] for following in self._stamps[index + 1 : index + 2]
        )
