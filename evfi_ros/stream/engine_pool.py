"""The one owner of a model's engines: it builds them, and falls back to the next backend."""

from __future__ import annotations

import logging
import threading
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from evfi_ros.engines.backends import EngineSpec, Route, give_up, open_engine, routes
from evfi_ros.engines.base import Engine
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.engines.weights import Weights
from evfi_ros.errors import EvfiError
from evfi_ros.items import Frame, Size
from evfi_ros.stream.models.base import Model
from evfi_ros.stream.probe import make_probe
from evfi_ros.stream.settings import Settings, parse_size

_log = logging.getLogger(__name__)
_FEWEST_WORKING_PIXELS = 12_000  # Under overload.
_SPARE_ENGINES = 7
_SMALL_PROBE = (96, 64)


class NoEngineError(EvfiError):
    """A frame needs an engine that another thread has yet to build."""


def _key(frame: Frame, reduction: int) -> tuple[object, ...]:
    return frame.image.shape, frame.image.dtype, reduction


class EnginePool:
    """An engine for each kind of picture and working size. One thread may build while another renders.

    Attributes:
        builds_on_demand: Whether `get` builds a missing engine. The node leaves that to another thread.
    """

    def __init__(self, weights: Weights, model: Model, settings: Settings, *, quiet: bool = False) -> None:
        self._weights, self._model, self._settings = weights, model, settings
        self._log_level = logging.DEBUG if quiet else logging.INFO
        self._routes = routes(settings.backend, weights)
        self._working_size = parse_size(settings.working_size) if settings.working_size else None
        if self._working_size and not model.reduces:
            raise EvfiError(
                f"{weights.label.model} works at full size: leave out working_size, or shrink the output with scale"
            )
        self.builds_on_demand = True
        self._engines: dict[tuple[object, ...], Engine] = {}
        self._made: dict[str, Any] = {}
        self._failure: EvfiError | None = None
        self._building = threading.Lock()

    @property
    def route(self) -> Route:
        return self._routes[0]

    def use(self, route: Route) -> None:
        """Build every engine by this route from now on, with no fallback."""
        self._routes, self._engines = [route], {}

    @property
    def _any(self) -> Engine | None:
        return next(iter(self._engines.copy().values()), None)

    @property
    def description(self) -> str:
        return engine.description if (engine := self._any) else f"{self.route.name}, not yet started"

    @property
    def _side_by_side(self) -> Engine | None:
        """An engine, if frames can be made together. Halving makes each from earlier ones."""
        return None if self._model.midpoint_only else self._any

    @property
    def threads(self) -> Threads:
        return engine.threads if (engine := self._side_by_side) else ONE_THREAD

    @property
    def batch(self) -> int:
        """How many of an interval's frames to ask for at once."""
        return engine.batch if (engine := self._side_by_side) else 1

    def reduction(self, frame: Frame, coarsening: int = 0) -> int:
        """Return by how much the network shrinks such frames, that many steps below the usual working size."""
        reduction = self._model.reduction(frame.size, self._working_size)
        for _ in range(coarsening if self._model.reduces and not self._settings.engine else 0):
            coarser = -(-4 * reduction // 3)
            if coarser <= min(frame.size) and frame.size[0] * frame.size[1] >= _FEWEST_WORKING_PIXELS * coarser**2:
                reduction = coarser
        return reduction

    def spec(
        self, size: Size, *, colour: bool, reduction: int | None = None, dtype: DTypeLike = np.uint8
    ) -> EngineSpec:
        model, settings = self._model, self._settings
        reduction = reduction or model.reduction(size, self._working_size)
        probe = make_probe(model, size, colour=colour, reduction=reduction, dtype=dtype)
        small_probe = partial(make_probe, model, _SMALL_PROBE, colour=True, reduction=2)
        made = self._made if model.any_size else {}
        return EngineSpec(
            self._weights, model.mode, model.any_size, probe, small_probe, settings.threads, settings.engine, made
        )

    def find(self, frame: Frame, reduction: int) -> Engine | None:
        return None if self._failure else self._engines.get(_key(frame, reduction))

    def get(self, frame: Frame, reduction: int) -> Engine:
        if engine := self.find(frame, reduction):
            return engine
        if not self.builds_on_demand:
            raise NoEngineError("the engine is not ready")
        return self.build(frame, reduction)

    def build(self, frame: Frame, reduction: int | None = None, *, quiet: bool = False) -> Engine:
        """Return the engine for frames like this one, building it if need be."""
        key = _key(frame, reduction := reduction or self.reduction(frame))
        with self._building:
            if failure := self._failure:
                self._engines = {}
                self._failure = None
                give_up(self._routes, failure)
            if (engine := self._engines.get(key)) is None:
                # The published networks' engines take gigabytes.
                for oldest in list(self._engines)[: -_SPARE_ENGINES if self._model.reduces else None]:
                    self._engines.pop(oldest, None)
                spec = self.spec(frame.size, colour=frame.image.ndim == 3, reduction=reduction, dtype=frame.image.dtype)
                self._engines[key] = engine = open_engine(self._routes, spec)
                at, name = "{}x{}".format(*(side // reduction for side in frame.size)), self._weights.label.model
                level = logging.DEBUG if quiet else self._log_level
                _log.log(level, "running %s at %s on %s", name, at, engine.description)
            return engine

    def report_failure(self, engine: Engine, error: EvfiError) -> None:
        """Stop using the backend. The next build moves on to another, or raises `error` if there is none."""
        if engine in self._engines.copy().values():  # Otherwise another thread has reported it, and moved on.
            self._failure = error
