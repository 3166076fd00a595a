"""`RealtimeMode.share` and `draw`, as calls of the kernels on memory that is allocated once."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numba
import numpy as np

from evfi_ros.engines.base import Engine, Feed, Probe, on_cpu
from evfi_ros.engines.fused import events
from evfi_ros.engines.fused.contrast import ContrastFit
from evfi_ros.engines.fused.convolutions import as_planes
from evfi_ros.engines.fused.fusion import Fusion
from evfi_ros.engines.fused.layers import Layers, Perceptron
from evfi_ros.engines.fused.motion import MAPS, Moment, Step
from evfi_ros.engines.fused.planes import Planes, add_enlarged, allocate, fill_pyramid, halve, pyramid, widen, with_room
from evfi_ros.engines.fused.turns import Turns
from evfi_ros.engines.weights import Weights
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import BINS, HIDDEN, SUMMARY

_CELLS = (4, 8, 16)
_MOST_PIXELS_AT_ONCE = 4_000_000  # A frame in the making takes about 120 bytes for each.


@dataclass(frozen=True)
class _Design:
    """A network, with the `options` of `Realtime`, for keyframes of `shape` (colours, height, width)."""

    layers: Layers
    options: Mapping[str, Any]
    predicts: bool
    shape: tuple[int, ...]


class _Steps:
    """Motion steps from coarse to fine, and the pyramids that they read besides the keyframes'."""

    def __init__(self, design: _Design, name: str, inherited: int) -> None:
        plan, (_, height, width) = design.options[name], design.shape
        self.widths = [inherited, *(step[2] for step in plan)]
        self._steps = [Step(design.layers / name / i, x, self.widths[i], (height, width)) for i, x in enumerate(plan)]
        self._maps, self.motion = pyramid(MAPS + BINS, height, width, *_CELLS), pyramid(4, height, width, *_CELLS)
        self.bins = pyramid(BINS, height, width, 2) | {cell: maps[MAPS:] for cell, maps in self._maps.items()}
        self._wide = {cell: allocate(4, height // cell // 2, width // cell) for cell in _CELLS[:-1]}
        self.retimed = allocate(1, height // 2, width // 2)

    def read_bins(self, bins: Planes, interval: _Interval, retiming: Array) -> None:
        events.read_bins(bins, interval.brighter - interval.darker, as_planes(retiming), self.bins[2], self.retimed)
        fill_pyramid(self.bins)

    def add_coarser(self, base: Planes, coarser: Planes, weight: float, cell: int, result: Planes) -> None:
        widen(coarser, self._wide[cell])
        add_enlarged(base, self._wide[cell], weight, result)

    def __call__(
        self, interval: _Interval, starts: dict[int, Planes], features: Planes, guides: dict[int, Planes], at: Moment
    ) -> list[Planes]:
        """Return each step's features. `starts` is the motion at the coarsest size, and what each finer one adds."""
        cell, results = _CELLS[-1], [features]
        np.copyto(self.motion[cell], starts[cell])
        for step in self._steps:
            if step.cell < cell:
                cell = step.cell
                self.add_coarser(starts[cell], self.motion[2 * cell], 1, cell, self.motion[cell])
            level = interval.planes[step.scale][:2], guides[step.scale], interval.misfit[step.scale]
            results.append(step(self.motion[cell], results[-1], *level, self._maps[cell], at))
        return results[1:]


class _Interval:
    """All that holds from one keyframe to the next."""

    def __init__(self, design: _Design) -> None:
        self._predicts, size = design.predicts, design.shape[1:]
        self._fit = ContrastFit(design.layers / "contrast")
        self.planes, self.misfit = pyramid(6, *size, 1, 2, *_CELLS), pyramid(2, *size, 1, 2, *_CELLS)
        self.bridge = allocate(0 if self._predicts else 1, *size)
        self.origin = self.planes[1][events.SECOND if self._predicts else events.FIRST][None]
        self.starts, self._still = pyramid(4, *size, *_CELLS), pyramid(4, *size, *_CELLS)
        self._guides = pyramid(1, *size, *_CELLS)
        self._steps = _Steps(design, "shared_steps", BINS)

    def take(self, feed: Feed) -> None:
        planes, steps, (duration, right, bottom) = self.planes, self._steps, feed["facts"].ravel().tolist()
        self.keyframes = feed["first"][0], feed["second"][0]
        self.unit = events.mean(*self.keyframes) + 0.002
        events.describe(*self.keyframes, feed["counts"][0], 1 / self.unit, planes[1])
        fill_pyramid(planes)

        np.copyto(steps.bins[2], feed["interval_bins"][0])
        halve(steps.bins[2], steps.bins[4])
        facts = np.array([math.log(duration / 0.08) / 3, max(math.log(self.unit / 0.2), -3) / 2])
        fitted = slice(events.LOG_CHANGE, events.CHANGED)
        contrast, summary = self._fit(planes[4][fitted], planes[16][fitted], steps.bins[4], facts)
        self.darker, self.brighter = contrast.tolist()
        events.find_misfit(planes[1], self.darker, self.brighter, self.misfit[1], self.bridge)
        fill_pyramid(self.misfit)
        steps.read_bins(steps.bins[2], self, np.zeros(BINS))
        for scale, guide in self._guides.items():
            guide[0] = (planes[scale][events.FIRST] + planes[scale][events.SECOND]) / 2

        self.moment = Moment(1.0 if self._predicts else 0.5, summary, right, bottom)
        self.lacks_motion = True

    def find_motion(self) -> Iterator[None]:
        """The slow part, which can run beside the first part of the frames."""
        steps = self._steps
        self.context = steps(self, self._still, steps.bins[16], self._guides, self.moment)[1]
        steps.add_coarser(self._still[4], steps.motion[8], 1, 4, self.starts[4])
        fill_pyramid(self.starts)
        for cell in _CELLS[:-1]:
            steps.add_coarser(self.starts[cell], self.starts[2 * cell], -1, cell, self.starts[cell])
        self.lacks_motion = False
        yield


class _Easel:
    """The memory in which one frame is drawn."""

    def __init__(self, design: _Design) -> None:
        layers, (_, height, width) = design.layers, design.shape
        self._timing = Perceptron(layers / "timing", SUMMARY + 3, HIDDEN, SUMMARY)
        self._retime = Perceptron(layers / "retime", SUMMARY, BINS)
        self._steps = _Steps(design, "frame_steps", design.options["shared_steps"][1][2])
        self._fusion = Fusion(layers / "fusion", design.options["fusion"][0], self._steps.widths[-1], design.shape)
        self._guides, self._wide = pyramid(1, height, width, 1, 2, 4, 8), allocate(1, height // 2, width)
        self._activity = allocate(1, height // 16, width // 16)

    def draw(self, interval: _Interval, feed: Feed) -> Generator[None, None, Feed]:
        """Pause before the interval's motion is needed, and half way through the rest."""
        steps, fusion, guide = self._steps, self._fusion, self._guides[1]
        phase, since = feed["phase"].item(), feed["since"][0]
        phases = np.array([2 * phase - 1, 4 * phase * abs(1 - phase) - 1, math.tanh(4 * abs(phase - 1))], np.float32)
        summary = self._timing(np.concatenate([interval.moment.summary, phases]))
        moment, retiming = replace(interval.moment, phase=phase, summary=summary), self._retime(summary)

        steps.read_bins(with_room(feed["bins"][0]), interval, retiming)
        widen(steps.retimed, self._wide)
        fit = interval.darker, interval.brighter, interval.origin, interval.bridge
        events.integrate(since, self._wide, *fit, phase, 1 / interval.unit, guide)
        fill_pyramid(self._guides)

        yield
        features = steps(interval, interval.starts, interval.context, self._guides, moment)[-1]
        yield
        maps = steps.motion[4], features, guide, interval.misfit[1], steps.bins[2]
        fusion(interval.keyframes, interval.unit, *maps, moment)
        changed = interval.planes[16][events.CHANGED :]
        events.keep_still(changed, since, interval.keyframes[1], self._activity, fusion.image)
        return {"image": fusion.image[None], "error": fusion.error[None]}


class FusedEngine(Engine):
    def __init__(self, weights: Weights, mode: str, probe: Probe, threads: int) -> None:
        threads = min(threads, max(_MOST_PIXELS_AT_ONCE // math.prod(probe.shapes["first"][2:]), 2))
        self.description, self.draws_at_once = on_cpu(f"numba {numba.__version__}", threads), threads
        layers, options = Layers(weights.tensors(mode)), weights.label.options
        self._design = _Design(layers, options, mode == "predict", probe.shapes["first"][1:])
        self._interval, self._easels, self._turns = _Interval(self._design), list[_Easel](), Turns(threads)
        probe.run(self)

    def share(self, feed: Feed) -> None:
        self._interval.take(feed)

    def draw(self, feed: Feed) -> Feed:
        results: Feed = {}
        self.draw_all([0], lambda _: feed, lambda _, drawn: results.update(drawn))
        return results

    def draw_all(self, times: Sequence[int], inputs: Callable[[int], Feed], take: Callable[[int, Feed], None]) -> None:
        def task(easel: _Easel, t: int) -> Iterator[None]:
            take(t, (yield from easel.draw(self._interval, inputs(t))))

        self._easels += [_Easel(self._design) for _ in times[len(self._easels) :]]
        tasks = list(map(task, self._easels, times))
        if self._interval.lacks_motion:
            self._turns.finish([self._interval.find_motion(), *(islice(task, 1) for task in tasks)])
        self._turns.finish(tasks)
