"""A model and its engine: keyframes and events in, one frame out."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evfi_ros.engines.backends import Order, Route, give_up, open_engine, routes
from evfi_ros.engines.base import Engine, Feed
from evfi_ros.engines.weights import Weights
from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import Events, Frame, Size
from evfi_ros.shipped import MODELS as SHIPPED
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models import MODELS
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.settings import Settings, parse_size

_log = logging.getLogger(__name__)
_FEWEST_WORKING_PIXELS = 12_000  # Under overload.
_SPARE_ENGINES = 7
_SMALL_PROBE = (96, 64)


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


class Painter:
    def __init__(self, settings: Settings, *, quiet: bool = False) -> None:
        self._log_level = logging.DEBUG if quiet else logging.INFO
        self.weights = Weights(_weights_file(settings))
        label, self.settings = self.weights.label, settings
        if settings.model not in (None, label.model) or label.model not in MODELS:
            raise EvfiError(f"{self.weights.path}: holds {label.model}, not {settings.model}")
        self.model = MODELS[label.model](settings.mode, label.options)
        if settings.mode == "predict" and not self.model.can_predict:
            raise EvfiError(f"{label.model} cannot predict, because it needs the next keyframe; use model=realtime")
        if label.mode not in (None, settings.mode):
            raise EvfiError(f"{self.weights.path}: was exported for mode={label.mode}, not {settings.mode}")
        self._routes = routes(settings.backend, self.weights)
        self._working_size = parse_size(settings.working_size) if settings.working_size else None
        if self._working_size and not self.model.reduces:
            raise EvfiError(
                f"{label.model} works at full size: leave out working_size, or shrink the output with scale"
            )
        self._engines: dict[tuple[tuple[int, ...], int], Engine] = {}  # By the pictures' shape and the reduction.
        self._made: dict[str, Any] = {}
        self._spent: Feed | None = None  # The latest inputs of a frame, whose memory is used again.

    @property
    def route(self) -> Route:
        return self._routes[0]

    @property
    def _any_engine(self) -> Engine | None:
        return next(iter(self._engines.copy().values()), None)

    @property
    def backend(self) -> str:
        return engine.description if (engine := self._any_engine) else f"{self.route.name}, not yet started"

    @property
    def draws_at_once(self) -> int:
        return engine.threads.count if (engine := self._any_engine) else 1

    def reduction(self, frame: Frame, coarsening: int = 0) -> int:
        """Return by how much the network shrinks such frames, that many steps below the usual working size."""
        reduction = self.model.reduction(frame.size, self._working_size)
        for _ in range(coarsening if self.model.reduces and not self.settings.engine else 0):
            coarser = -(-4 * reduction // 3)
            if coarser <= min(frame.size) and frame.size[0] * frame.size[1] >= _FEWEST_WORKING_PIXELS * coarser**2:
                reduction = coarser
        return reduction

    def order(self, size: Size, *, colour: bool, reduction: int | None = None) -> Order:
        model, settings = self.model, self.settings
        probe = make_probe(model, size, colour=colour, reduction=reduction or model.reduction(size, self._working_size))
        small_probe = partial(make_probe, model, _SMALL_PROBE, colour=True, reduction=2)
        made = self._made if model.any_size else {}
        return Order(
            self.weights, model.mode, model.any_size, probe, small_probe, settings.threads, settings.engine, made
        )

    def is_prepared(self, frame: Frame, reduction: int) -> bool:
        return (frame.image.shape, reduction) in self._engines

    def prepare(self, frame: Frame, reduction: int | None = None) -> Engine:
        """Return the engine for frames like this one, building it if need be."""
        key = frame.image.shape, reduction or self.reduction(frame)
        if (engine := self._engines.get(key)) is None:
            # The published networks' engines take gigabytes.
            for oldest in list(self._engines)[: -_SPARE_ENGINES if self.model.reduces else None]:
                self._engines.pop(oldest, None)
            self._spent, order = None, self.order(frame.size, colour=frame.image.ndim == 3, reduction=key[1])
            self._engines[key] = engine = open_engine(self._routes, order)
            at = "{}x{}".format(*(side // key[1] for side in frame.size))
            _log.log(self._log_level, "running %s at %s on %s", self.weights.label.model, at, engine.description)
        return engine

    def release(self) -> None:
        self._engines = {}

    def paint(self, keyframes: Sequence[Frame], events: Events, t: int) -> Frame:
        return self.paint_all(Interval(keyframes, self.reduction(keyframes[0])), events, [t])[0]

    def paint_all(
        self, interval: Interval, events: Events, times: Sequence[int], *, confidence: bool = False
    ) -> list[Frame]:
        """Return the frames at `times`, which rise. The work that they share stays on the `interval`."""
        if self.model.has_lost_events(interval, events, times[-1]):
            interval, events = interval.without_events, Events.none()
        while True:
            engine = self.prepare(interval.keyframes[0], interval.reduction)
            try:
                with blame(engine.description):
                    return self._paint_with(engine, interval, events, times, confidence=confidence)
            except EvfiError as error:
                self.release()
                give_up(self._routes, error)

    def _paint_with(
        self, engine: Engine, interval: Interval, events: Events, times: Sequence[int], *, confidence: bool
    ) -> list[Frame]:
        model, like = self.model, interval.keyframes[0]
        if interval.engine is not engine:
            shared = engine.share(model.shared_inputs(interval, events, engine.threads))
            interval.engine, interval.shared, interval.estimates = engine, shared, {}

        def estimate(t: int) -> Feed:
            if t not in interval.estimates:
                results = engine.run("estimate", interval.shared, model.instant_inputs(interval, events, t))
                interval.estimates[t] = _finite(results)
            return interval.estimates[t]

        def draw(t: int) -> Frame:
            inputs = self._spent = model.frame_inputs(interval, events, t, self._spent)
            inputs = inputs | model.estimate_inputs(interval, t, instants[t])
            results = _finite(engine.run("draw", interval.shared, inputs))
            expected = model.expected_error(interval, results["error"]) if confidence else None
            image = model.picture(results["image"], like)
            return Frame(t, image, synthesized=True, confidence=expected, white=like.white)

        instants = dict(zip(times, model.instants(interval, times, estimate), strict=True))
        engine.threads.map(estimate, sorted(set().union(*instants.values()) - interval.estimates.keys()))
        return engine.threads.map(draw, times)


def _finite(results: Feed) -> Feed:
    if not all(np.isfinite(x[..., ::7, ::7]).all() for x in results.values() if x.dtype.kind == "f"):
        raise EvfiError("gave a picture that is not finite")
    return results
