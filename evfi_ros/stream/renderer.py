"""A model and its engines: an interval and its events in, frames out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from evfi_ros.engines.base import Engine, Feed
from evfi_ros.engines.device_engine import DeviceEngine
from evfi_ros.engines.weights import Weights
from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import Events, Frame
from evfi_ros.shipped import MODELS as SHIPPED
from evfi_ros.stream.engine_pool import EnginePool
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models import MODELS
from evfi_ros.stream.settings import Settings


def _weights_file(settings: Settings) -> Path:
    if settings.weights:
        return settings.weights.expanduser()
    name = settings.model or "realtime"
    shipped = SHIPPED / f"{name}.safetensors"
    if not shipped.exists():
        raise EvfiError(
            f"{name} needs weights, and none ship with evfi_ros: get the authors' from {MODELS[name].source}, "
            "or make your own with evfi train, and pass the file as weights"
        )
    return shipped


class Renderer:
    def __init__(self, settings: Settings, *, quiet: bool = False) -> None:
        self.weights = Weights(_weights_file(settings))
        label, self.settings = self.weights.label, settings
        if settings.model not in (None, label.model) or label.model not in MODELS:
            raise EvfiError(f"{self.weights.path}: holds {label.model}, not {settings.model}")
        self.model = MODELS[label.model](settings.mode, label.options)
        if settings.mode == "predict" and not self.model.can_predict:
            raise EvfiError(f"{label.model} cannot predict, because it needs the next keyframe; use model=realtime")
        if label.mode not in (None, settings.mode):
            raise EvfiError(f"{self.weights.path}: was exported for mode={label.mode}, not {settings.mode}")
        self.engines = EnginePool(self.weights, self.model, settings, quiet=quiet)
        # A frame's latest inputs, whose memory is used again. Not at a working size, where threads draw side by side.
        self._spent: tuple[Engine, Feed] | None = None

    @cached_property
    def for_restoring(self) -> Renderer:
        """The renderer of `deblur`, which runs beside this one."""
        own = {name: getattr(self.settings, name) for name in ("backend", "threads")}
        own["working_size"] = self.settings.working_size
        renderer = Renderer(Settings(weights=SHIPPED / "deblur.safetensors", **own), quiet=True)
        renderer.engines.builds_on_demand = self.engines.builds_on_demand
        return renderer

    def render(self, keyframes: Sequence[Frame], events: Events, t: int) -> Frame:
        return self.render_all(Interval(keyframes, self.engines.reduction(keyframes[0])), events, [t])[0]

    def render_all(
        self, interval: Interval, events: Events, times: Sequence[int], *, confidence: bool = False
    ) -> list[Frame]:
        """Return the frames at `times`, which rise. The work that they share stays on the `interval`."""
        if self.model.has_lost_events(interval, events, times[-1]):
            interval, events = interval.without_events, Events.none()
        while True:
            if (spent := self._spent) and spent[0] is not self.engines.find(interval.keyframes[0], interval.reduction):
                self._spent = None
            engine = self.engines.get(interval.keyframes[0], interval.reduction)
            try:
                with blame(engine.description):
                    return self._render_in_turn(engine, interval, events, times, confidence=confidence)
            except EvfiError as error:
                self.engines.report_failure(engine, error)

    def _render_in_turn(
        self, engine: Engine, interval: Interval, events: Events, times: Sequence[int], *, confidence: bool
    ) -> list[Frame]:
        model = self.model
        shared_inputs = model.device_inputs if engine.takes_pixels else model.shared_inputs
        feed = None if interval.engine is engine else shared_inputs(interval, events, engine.threads)
        # While another interval has the device, this one's sums are made, unless they are of full size.
        waiting = takewhile(lambda _: model.reduces and engine.is_busy, times)
        early = {t: model.frame_inputs(interval, events, t) for t in waiting}
        with engine.turn:
            if feed is not None:
                interval.engine, interval.shared, interval.estimates = engine, engine.share(feed), {}
            return self._render_with(engine, interval, events, times, early, confidence=confidence)

    def _render_with(
        self,
        engine: Engine,
        interval: Interval,
        events: Events,
        times: Sequence[int],
        early: dict[int, Feed],
        *,
        confidence: bool,
    ) -> list[Frame]:
        model, like = self.model, interval.keyframes[0]

        def estimate(t: int) -> Feed:
            if t not in interval.estimates:
                results = engine.run("estimate", interval.shared, model.instant_inputs(interval, events, t))
                interval.estimates[t] = _finite(results)
            return interval.estimates[t]

        def inputs(t: int, spent: Feed | None) -> Feed:
            feed = early.get(t) or model.frame_inputs(interval, events, t, spent)
            return feed | model.estimate_inputs(interval, t, instants[t])

        def finish(t: int, results: Feed) -> Frame:
            image = model.picture(_finite(results)["image"], like)
            expected = model.expected_error(interval, results["error"]) if confidence else None
            return Frame(t, image, synthesized=True, confidence=expected, white=like.white)

        def draw(t: int) -> Frame:
            feed = inputs(t, spent[1] if (spent := self._spent) else None)
            self._spent = None if model.reduces else (engine, feed)
            return finish(t, engine.run("draw", interval.shared, feed))

        instants = dict(zip(times, model.instants(interval, times, estimate), strict=True))
        engine.threads.map(estimate, sorted(set().union(*instants.values()) - interval.estimates.keys()))
        if not isinstance(engine, DeviceEngine):
            return engine.threads.map(draw, times)
        drawn = engine.draw_all(interval.shared, [partial(inputs, t) for t in times], error=confidence)
        return list(map(finish, times, drawn))


def _finite(results: Feed) -> Feed:
    if not all(np.isfinite(x[..., ::7, ::7]).all() for x in results.values() if x.dtype.kind == "f"):
        raise EvfiError("gave a picture that is not finite")
    return results
