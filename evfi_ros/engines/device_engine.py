"""The GPU path that TensorRT and torch share: what goes to the device, in which order, and what comes back."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evfi_ros.engines.base import ESTIMATED_PREFIX, Engine, Feed, Probe, Shared
from evfi_ros.engines.device import Device, Layout, Memory, Pool, Work, is_picture, shaped
from evfi_ros.engines.pictures import MEAN, Pictures, pixels_name
from evfi_ros.engines.threads import Threads
from evfi_ros.errors import EvfiError
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import LEAN

_FLOAT = np.dtype(np.float32)
_MOST_PINNED = 256 << 20  # Bytes, for inputs on their way and again for frames that the caller keeps.
_BATCH = 16

# Gives a stage's inputs, and may build them in the arrays that it is given, which saves a copy.
Inputs = Callable[[Feed], Feed]


class Field(np.ndarray):
    """The motion channels of an estimate's field, by which the host chooses instants. The `whole` is on the device."""

    whole: Memory


@dataclass(frozen=True)
class _Staged:
    """A stage's inputs: those in pinned memory, and those that are on the device already."""

    block: Array
    fields: dict[str, Field]


class DeviceEngine(Engine):
    """Every tensor has a fixed place on the device, so the engine holds one interval at a time.

    A backend calls `place` for each tensor that its stages read and write, and then `record`.
    """

    takes_pixels = True
    turn: threading.Lock

    def __init__(self, device: Device, probe: Probe, threads: int) -> None:
        self.device, self.pictures = device, Pictures.of(probe)
        # Fields go last, so that an upload can stop before them.
        frame = dict(sorted(probe.frame.items(), key=lambda item: item[0].endswith("field")))
        self._layouts = {"share": Layout(probe.for_device), "estimate": Layout(probe.instant), "draw": Layout(frame)}
        self.threads = Threads(max(min(threads, _MOST_PINNED // max(self._layouts["draw"].size, 1)), 1))
        self._pinned, self._kept = Pool(device, device.pin), Pool(device, device.allocate)
        self.turn, self._queueing = threading.Lock(), threading.Lock()
        self._in_flight: list[Array] = []
        self._held: Shared | None = None
        self._launches: dict[str, Work] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._places: dict[str, Memory] = {}
        with device.active():
            self._blocks = {stage: device.allocate(x.size) for stage, x in self._layouts.items() if x.size}
        for stage, block in self._blocks.items():
            for name, span in self._layouts[stage].spans.items():
                self._places[pixels_name(name) if name in self.pictures.names else name] = block[span]
        weakref.finalize(self, _drain, device).atexit = False

    @property
    def batch(self) -> int:
        return _BATCH

    @property
    def is_busy(self) -> bool:
        return self.turn.locked()

    def place(self, name: str, shape: tuple[int, ...], itemsize: int = _FLOAT.itemsize) -> Memory:
        size = math.prod(shape) * itemsize
        if name not in self._places:
            self._places[name] = self.device.allocate(size)
        if self._shapes.setdefault(name, shape) != shape or len(self._places[name]) != size:
            raise EvfiError(f"the engine's stages disagree about the size of {name}")
        return self._places[name]

    def record(self, stages: Mapping[str, Sequence[Work]], probe: Probe) -> None:
        """Make one launch of each stage's steps. They run on the probe first."""
        with self._queue():
            for stage, feed in (("share", probe.for_device), ("estimate", probe.instant), ("draw", probe.frame)):
                if steps := stages.get(stage):
                    self._send(stage, self._stage(stage, partial(_given, feed)))
                    self._launches[stage] = self.device.record(partial(_in_turn, steps))
            self._wait()

    def share(self, feed: Feed) -> Shared:
        with self._queue(shared := dict(feed)):
            return shared

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        if stage == "draw":
            return self.draw_all(shared, [partial(_given, feed)], error=True)[0]
        staged, name = self._stage(stage, partial(_given, feed)), ESTIMATED_PREFIX + "field"
        with self._queue(shared):
            self._launch(stage, staged)
            field = self._fetch(name, (1, LEAN, *self._shapes[name][2:])).view(Field)
            field.whole = self._kept.lend_to(field, len(self._places[name]))
            self.device.copy(field.whole, self._places[name])
            retime = self._fetch(ESTIMATED_PREFIX + "retime")
            self._wait()
        return {"field": field, "retime": retime}

    def draw_all(self, shared: Shared, frames: Sequence[Inputs], *, error: bool) -> list[Feed]:
        """Queue all the frames, and wait once. The device draws each while the host prepares the next.

        Each result has the `image` in the camera's own type, the `mean` of the network's, and the `error` if wanted.
        """

        def queue(inputs: Inputs) -> Feed:
            staged = self._stage("draw", inputs)
            with self._queue(shared):
                self._launch("draw", staged)
                results = {"image": self._fetch(pixels_name("image"), self.pictures.shape, self.pictures.dtype)}
                results |= {name: self._fetch(name) for name in (MEAN, *["error"] * error) if name in self._shapes}
                if sum(map(len, self._in_flight)) > _MOST_PINNED:
                    self._wait()
            return results

        drawn = self.threads.map(queue, frames)
        with self._queue():
            self._wait()
        # Frames stay where the device put them, unless the caller hoards them: pinned memory cannot be swapped out.
        if self._pinned.lent_bytes > _MOST_PINNED:
            return [{name: x.copy("K") for name, x in results.items()} for results in drawn]
        return drawn

    @contextmanager
    def _queue(self, shared: Shared | None = None) -> Iterator[None]:
        """Have the device to this thread, with that interval on it."""
        with self._queueing, self.device.active():
            if shared is not None and shared is not self._held:
                self._held = None
                self._launch("share", self._stage("share", partial(_given, shared)))
                self._held = shared
            yield

    def _stage(self, stage: str, inputs: Inputs) -> _Staged:
        layout, fields, end = self._layouts[stage], {}, 0
        block = self._pinned.lend_array(layout.size) if layout.size else np.empty(0, np.uint8)
        feed = inputs(views := layout.views(block))
        for name, view in views.items():
            if isinstance(x := feed[name], Field):
                fields[name] = x
                continue
            if x.shape != view.shape or (is_picture(view) and x.dtype != view.dtype):
                raise EvfiError(f"the engine takes {name} as {view.dtype} {view.shape}, not {x.dtype} {x.shape}")
            if x is not view:
                view[...] = x
            end = layout.spans[name].stop
        return _Staged(block[:end], fields)

    def _send(self, stage: str, staged: _Staged) -> None:
        if size := len(staged.block):
            self._in_flight.append(staged.block)
            self.device.upload(self._blocks[stage][:size], staged.block)
        for name, field in staged.fields.items():
            self.device.copy(self._places[name], field.whole)

    def _launch(self, stage: str, staged: _Staged) -> None:
        self._send(stage, staged)
        self._launches[stage]()

    def _fetch(self, name: str, shape: tuple[int, ...] | None = None, dtype: np.dtype[Any] = _FLOAT) -> Array:
        """Return the start of a tensor. It has its values after the next wait."""
        shape = shape or self._shapes[name]
        self._in_flight.append(block := self._pinned.lend_array(math.prod(shape) * dtype.itemsize))
        self.device.download(block, self._places[name][: len(block)])
        return shaped(block, shape, dtype)

    def _wait(self) -> None:
        self.device.wait()
        self._in_flight.clear()


def _given(feed: Shared, _: Feed) -> Feed:
    return dict(feed)


def _in_turn(steps: Sequence[Work]) -> None:
    for step in steps:
        step()


def _drain(device: Device) -> None:
    """Queued work may still use what goes with an engine. If the device has failed, that has been reported."""
    with suppress(EvfiError, RuntimeError), device.active():
        device.wait()
