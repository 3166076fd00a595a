"""What the node says about itself, once a second."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator

import numpy as np

from evfi_ros.items import MILLISECOND, SECOND
from evfi_ros.ros.worker import Worker

_JUDGED_REPORTS = 5  # The events are judged over that many.
_RECONNECTING = 2.0  # Seconds.
_COUNTERS = (
    "lost_packets",
    "late_packets",
    "late_events",
    "repeated_events",
    "stray_events",
    "dropped_packets",
    "dropped_images",
    "broken_messages",
    "late_keyframes",
    "restarts",
    "errors",
    "shed_frames",
    "thinned_events",
    "overflowed_events",
    "synced_frames",
    "missed_stamps",
)


class Report:
    """Reads the worker's counters from the executor's thread; a figure may be one message out of date."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._pipeline, self._stream = worker, worker.pipeline, worker.pipeline.stream
        self._before, self._time = self._totals(), self._worker.now()
        self._drops_events = False
        self._judged = deque([self._stream.judge.totals], maxlen=_JUDGED_REPORTS)

    def _totals(self) -> Counter[str]:
        worker, stream, totals = self._worker, self._stream, dict[str, int]()
        for part in (worker.decoder_counts, worker.inbox.counts, worker.outbox.counts, self._pipeline.faults.counts):
            totals.update(part)
        totals.update(stream.counts)
        totals.update(overflowed_events=stream.ordering.ring.overflowed, missed_stamps=stream.sync_requests.missed)
        return Counter(totals)

    def take(self, topic_problems: dict[str, str | None]) -> tuple[list[str], dict[str, str]]:
        """Return the problems since the last call, each with its fix, and the figures."""
        worker, stream, now, totals = self._worker, self._stream, self._worker.now(), self._totals()
        rates = defaultdict(float, {name: (n - self._before[name]) / (now - self._time) for name, n in totals.items()})
        self._before, self._time = totals, now
        latencies = [worker.outbox.latencies.popleft() for _ in range(len(worker.outbox.latencies))]
        median, slow, slowest = np.percentile(latencies or [np.nan], (50, 95, 99)) * 1000
        values = {
            "model": stream.renderer.weights.label.model,
            "backend": stream.renderer.engines.description,
            "mode": stream.settings.mode,
            "working_size": "x".join(map(str, stream.working_size or ())),
            "input_rate": f"{rates['images']:.1f}",
            "output_rate": f"{rates['published']:.1f}",
            "event_rate": f"{rates['events']:.0f}",
            "latency_ms": f"{median:.1f}",
            "latency_p95_ms": f"{slow:.1f}",
            "latency_p99_ms": f"{slowest:.1f}",
            "frame_cost_ms": f"{1000 * worker.load.shedder.cost:.1f}",
            "clock": stream.ordering.clock.kind,
            "clock_offset_s": f"{stream.ordering.clock.offset / SECOND:.6f}",
            "time_offset_ms": f"{stream.alignment.total_offset / MILLISECOND:.2f}",
            "alignment": stream.aligner.status if stream.aligner else "auto_align is off",
        }
        shutter = stream.shutter.figures()
        values |= {f"{name}_ms": f"{1000 * shutter.get(name, np.nan):.1f}" for name in ("exposure", "readout")}
        values["blur"] = "deblur is on" if stream.settings.deblur else stream.shutter.advice() or "none seen"
        if self._pipeline.grade:
            values |= {name: f"{score:.2f}" for name, score in self._pipeline.grade.values().items()}
        self._drops_events = rates["dropped_packets"] > 0 or now < worker.load.events_off_until + _RECONNECTING
        problems = [*self._input_problems(rates, topic_problems, now), *self._own_problems(rates)]
        if self._drops_events:
            self._judged.clear()  # What the node itself has dropped says nothing against the sensor.
        self._judged.append(stream.judge.totals)
        return problems, values | {name: str(totals[name]) for name in _COUNTERS}

    def _input_problems(self, rates: dict[str, float], topics: dict[str, str | None], now: float) -> Iterator[str]:
        rate, stream, grade = self._worker.rate, self._stream, self._pipeline.grade
        if not rates["images"] and (rate.newest is None or now - rate.newest[1] > max(2 * rate.interval, 1.5)):
            driver = "a DAVIS's driver sends frames only with aps_enabled:=true"
            yield f"no images: {topics['images'] or 'their publisher is silent'}; {driver}"
        if "events" in topics and not (rates["packets"] or self._drops_events):
            silent = "their publisher is silent, as it may be in a still scene"
            yield f"no events, so frames alone are used: {topics['events'] or silent}"
        if not self._drops_events:
            yield from (problems := list(stream.judge.problems(since=self._judged[0])))
            if grade and rates["packets"] and not problems and not self._worker.load.shedder.overloaded:
                yield from filter(None, [grade.problem])
        if "sync" in topics and (unheard := topics["sync"]):
            yield f"no stamps to sync to: {unheard}"
        elif rates["missed_stamps"] and not rates["synced_frames"]:
            yield (
                f"sync_topic's stamps are {stream.sync_requests.missed_by / SECOND:+.2f} s from the newest frame, so "
                "they get no frames: put both sensors on one clock, or raise history if they only arrive late"
            )
        if rates["lost_packets"] > 0:
            yield "event packets are being lost: give the driver the Fast DDS profile, or lower its event rate"

    def _own_problems(self, rates: dict[str, float]) -> Iterator[str]:
        builder, shedder = self._pipeline.builder, self._worker.load.shedder
        if builder.is_compiling:
            yield "kernels are being loaded, or at a first start compiled; keyframes pass through until they are ready"
        elif builder.holds_frames_up:
            yield "the engine is being built; keyframes pass through until it is ready"
        elif self._worker.now() < self._worker.load.event_shedder.paused_until + _RECONNECTING:
            yield "this machine is too slow for so many events, and leaves them out: lower the sensor's event rate"
        elif shedder.overloaded or rates["shed_frames"] or rates["dropped_images"] or self._drops_events:
            yield (
                f"this machine is too slow, at {1000 * shedder.cost:.0f} ms a frame, and sheds "
                f"{rates['shed_frames']:.0f} frames a second: lower factor or scale, or use a GPU"
            )
        elif self._stream.budget.coarsening:
            yield "this machine is too slow for the usual working size, so frames have less detail: lower factor"
        if rates["overflowed_events"] and rates["images"]:
            yield "the event buffer overflows: raise buffer_megabytes"
        yield from filter(None, [self._pipeline.faults.recent])
