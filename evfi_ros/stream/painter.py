"""A model and its engine: keyframes and events in, one frame out."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from evfi_ros.engines.backends import Order, Route, give_up, open_engine, routes
from evfi_ros.engines.base import Engine, Feed
from evfi_ros.engines.weights import Weights
from evfi_ros.errors import EvfiError, blame
from evfi_ros.items import Array, Events, Frame, Size
from evfi_ros.shipped import MODELS as SHIPPED
from evfi_ros.stream.models import MODELS
from evfi_ros.stream.models.base import picture
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.settings import Settings

_log = logging.getLogger(__name__)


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
        self._engine: tuple[tuple[int, ...], Engine] | None = None
        self._shared: tuple[object, ...] = ()
        self._feeds: dict[int | str, Feed] = {}  # The latest inputs, whose memory is used again.
        self._trust = 1.0

    @property
    def route(self) -> Route:
        return self._routes[0]

    @property
    def backend(self) -> str:
        return self._engine[1].description if self._engine else f"{self.route.name}, not yet started"

    def order(self, size: Size, *, colour: bool) -> Order:
        probe = make_probe(self.model, size, colour=colour)
        return Order(
            self.weights, self.model.mode, self.model.any_size, probe, self.settings.threads, self.settings.engine
        )

    def is_prepared(self, frame: Frame) -> bool:
        return self._engine is not None and self._engine[0] == frame.image.shape

    def prepare(self, frame: Frame) -> Engine:
        """Return the engine for frames like this one, building it if need be."""
        if self._engine is None or not self.is_prepared(frame):
            self._engine, self._shared, self._feeds = None, (), {}
            engine = open_engine(self._routes, self.order(frame.size, colour=frame.image.ndim == 3))
            self._engine = frame.image.shape, engine
            _log.log(self._log_level, "running %s on %s", self.weights.label.model, engine.description)
        return self._engine[1]

    @property
    def draws_at_once(self) -> int:
        return self._engine[1].draws_at_once if self._engine else 1

    def paint(self, keyframes: Sequence[Frame], events: Events, t: int) -> Frame:
        return self.paint_all(keyframes, events, [t])[0]

    def paint_all(
        self, keyframes: Sequence[Frame], events: Events, times: Sequence[int], *, confidence: bool = False
    ) -> list[Frame]:
        """Return the frames at `times`. Work is shared with the call before if `keyframes` are the same objects."""
        made: dict[int, Frame] = {}
        slots = {t: slot for slot, t in enumerate(sorted(set(times)))}

        def inputs(t: int) -> Feed:
            self._feeds[slots[t]] = self.model.frame_inputs(keyframes, events, t, self._feeds.get(slots[t]))
            return self._feeds[slots[t]]

        def take(t: int, results: Feed) -> None:
            made[t] = self._frame(keyframes, t, results["image"], results["error"] if confidence else None)

        while True:
            engine = self.prepare(keyframes[0])
            try:
                with blame(engine.description):
                    if tuple(keyframes) != self._shared:
                        self._shared = ()
                        self._feeds["shared"] = self.model.shared_inputs(keyframes, events, self._feeds.get("shared"))
                        engine.share(self._feeds["shared"])
                        self._shared, self._trust = tuple(keyframes), self.model.trust(keyframes, events)
                    engine.draw_all(list(slots), inputs, take)
                return [made[t] for t in times]
            except EvfiError as error:
                self._engine = None
                give_up(self._routes, error)

    def _frame(self, keyframes: Sequence[Frame], t: int, planes: Array, error: Array | None) -> Frame:
        if not np.isfinite(planes[..., ::7, ::7]).all():
            raise EvfiError("gave a picture that is not finite")
        like, white = keyframes[0].image, keyframes[0].white
        image = picture(planes, keyframes[0])
        expected = None if error is None else error[0, 0, : like.shape[0], : like.shape[1]] * np.float32(white)
        if self._trust < 1:
            first, second = keyframes
            share = min((t - first.t) / (second.t - first.t), 1)
            plain = cv2.addWeighted(first.image, 1 - share, second.image, share, 0)
            if expected is not None:
                expected += (1 - self._trust) * np.atleast_3d(cv2.absdiff(image, plain)).mean(axis=2, dtype=np.float32)
            image = cv2.addWeighted(image, self._trust, plain, 1 - self._trust, 0)
        return Frame(t, image, synthesized=True, confidence=expected, white=white)
