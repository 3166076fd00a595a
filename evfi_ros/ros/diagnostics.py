"""What the node says about itself, once a second."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from evfi_ros.items import MILLISECOND, SECOND
from evfi_ros.ros.worker import Worker

_RECENT = 5.0  # Seconds for which an error stays in the summary.
_COUNTERS = (
    "lost_packets",
    "late_packets",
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
        self._worker = worker
        self._before, self._time = self._totals(), time.monotonic()

    def _totals(self) -> Counter[str]:
        worker, stream = self._worker, self._worker.stream
        shed = {"shed_frames": stream.pace.shed, "thinned_events": stream.supply.thinned}
        counted = dict(worker.counts) | dict(worker.decoder.counts) | dict(stream.counts) | shed
        return Counter(
            counted | {"overflowed_events": stream.supply.ring.overflowed, "missed_stamps": stream.history.missed}
        )

    def take(self, topic_problems: dict[str, str | None]) -> tuple[list[str], dict[str, str]]:
        """Return the problems since the last call, each with its fix, and the figures."""
        worker, stream, now, totals = self._worker, self._worker.stream, time.monotonic(), self._totals()
        rates = defaultdict(float, {name: (n - self._before[name]) / (now - self._time) for name, n in totals.items()})
        self._before, self._time = totals, now
        latencies = [worker.latencies.popleft() for _ in range(len(worker.latencies))]
        median, slow, slowest = np.percentile(latencies or [np.nan], (50, 95, 99)) * 1000
        values = {
            "model": stream.painter.weights.label.model,
            "backend": stream.painter.backend,
            "mode": stream.settings.mode,
            "working_size": "x".join(map(str, stream.working_size or ())),
            "input_rate": f"{rates['images']:.1f}",
            "output_rate": f"{rates['published']:.1f}",
            "event_rate": f"{rates['events']:.0f}",
            "latency_ms": f"{median:.1f}",
            "latency_p95_ms": f"{slow:.1f}",
            "latency_p99_ms": f"{slowest:.1f}",
            "frame_cost_ms": f"{1000 * worker.governor.cost:.1f}",
            "clock": stream.supply.clock.kind,
            "clock_offset_s": f"{stream.supply.clock.offset / SECOND:.6f}",
            "time_offset_ms": f"{stream.supply.total_offset / MILLISECOND:.2f}",
            "alignment": stream.aligner.status if stream.aligner else "auto_align is off",
        }
        if worker.self_grade:
            values |= {name: f"{score:.2f}" for name, score in worker.self_grade.values().items()}
        return list(self._problems(rates, topic_problems, now)), values | {
            name: str(totals[name]) for name in _COUNTERS
        }

    def _problems(self, rates: dict[str, float], topic_problems: dict[str, str | None], now: float) -> Iterator[str]:
        worker, stream = self._worker, self._worker.stream
        newest = worker.rhythm.newest
        if newest is None or now - newest[1] > max(2 * worker.rhythm.interval, 1.5):
            driver = "a DAVIS's driver sends frames only with aps_enabled:=true"
            yield f"no images: {topic_problems['images'] or 'their publisher is silent'}; {driver}"
        if not rates["packets"]:
            silent = "their publisher is silent, as it may be in a still scene"
            yield f"no events, so frames alone are used: {topic_problems['events'] or silent}"
        yield from filter(None, [stream.supply.problem, stream.clock_watch.problem])
        if worker.self_grade and rates["packets"] and not stream.supply.problem:
            yield from filter(None, [worker.self_grade.problem])
        if "sync" in topic_problems and (unheard := topic_problems["sync"]):
            yield f"no stamps to sync to: {unheard}"
        elif rates["missed_stamps"] and not rates["synced_frames"]:
            yield (
                f"sync_topic's stamps are {stream.history.missed_by / SECOND:+.2f} s from the newest frame, so they "
                "get no frames: put both sensors on one clock, or raise history if they only arrive late"
            )
        if worker.building:
            yield "the engine is being built; keyframes pass through until it is ready"
        elif worker.governor.overloaded or rates["dropped_packets"] or rates["dropped_images"]:
            yield (
                f"this machine is too slow, at {1000 * worker.governor.cost:.0f} ms a frame, and sheds "
                f"{rates['shed_frames']:.0f} frames a second: lower factor or scale, or use a GPU"
            )
        elif stream.pace.coarsening:
            yield "this machine is too slow for the usual working size, so frames have less detail: lower factor"
        if rates["lost_packets"] > 0:
            yield "event packets are being lost: give the driver the Fast DDS profile, or lower its event rate"
        if rates["overflowed_events"] and rates["images"]:
            yield "the event buffer overflows: raise buffer_megabytes"
        if worker.last_error and now - worker.last_error[0] < _RECENT:
            yield worker.last_error[1]
