"""Turning the worker's backlog into the stream's `Budget`."""

from __future__ import annotations

from evfi_ros.ros.engine_builder import EngineBuilder
from evfi_ros.ros.overload import Deadlines, EventShedder, FrameShedder, WorkingSizeControl
from evfi_ros.ros.pacer import KeyframeRate
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.synthesizer import Budget

_EVENTS_A_PIXEL_WHEN_OVERLOADED = 4
_LEAD = 0.5  # Seconds in which to subscribe again, and to gather an interval's events.
_RESPITE = 0.1  # Seconds with no backlog before measuring goes on. Sooner, it would keep a node overloaded.
_LONGEST_DELAY = 2.0  # Seconds, of measuring.


class LoadControl:
    def __init__(self, stream: Interpolator, builder: EngineBuilder, rate: KeyframeRate, deadlines: Deadlines) -> None:
        self._stream, self._builder, self._rate = stream, builder, rate
        self.shedder, self.working_size = FrameShedder(deadlines.made), WorkingSizeControl(deadlines.coarsening)
        self.event_shedder, self._deadlines = EventShedder(), deadlines
        self._busy_since = self._busy_until = 0.0

    @property
    def events_off_until(self) -> float:
        """When events are next of use: they can be decoded in time, and frames are about to be made from them."""
        return max(self.event_shedder.paused_until, self.shedder.paused_until - _LEAD)

    def budget(self, backlog: float, now: float, *, is_overtaking: bool) -> Budget:
        stream, rate = self._stream, self._rate
        coarsening = self._coarsening(backlog, now)
        steps = stream.settings.rate * rate.stamp_interval if stream.settings.rate else stream.factor
        effort = self.shedder.effort(backlog, rate.interval, max(steps, 1), now)
        width, height = stream.alignment.view.size if stream.alignment.view else (0, 0)
        most_events = _EVENTS_A_PIXEL_WHEN_OVERLOADED * width * height if self.shedder.overloaded else None
        # With no events, a prediction is not worth the keyframes that it would hold up.
        is_blind = stream.settings.mode == "predict" and now < self.events_off_until
        if is_overtaking or is_blind or self._builder.holds_frames_up:
            effort = 0.0
        return Budget(effort, coarsening, most_events, self._is_busy(effort, backlog, now))

    def _is_busy(self, effort: float, backlog: float, now: float) -> bool:
        """A backlog that lasts, but sheds nothing, must not keep the cameras from being lined up."""
        if now >= self._busy_until or effort < 1:
            self._busy_since = now
        if effort < 1 or backlog > self._deadlines.coarsening / 2:
            self._busy_until = now + _RESPITE
        return now < self._busy_until and now - self._busy_since < _LONGEST_DELAY

    def _coarsening(self, backlog: float, now: float) -> int:
        steps, keyframes, engines = (
            self._stream.budget.coarsening,
            self._stream.ordering.keyframes,
            self._builder.engines,
        )
        wanted = self.working_size.wanted(steps, backlog, now, sheds=self.shedder.overloaded)
        if wanted == steps or not keyframes:
            return steps
        present, reduction = (engines.reduction(keyframes[-1].shown, each) for each in (steps, wanted))
        if wanted > steps and (reduction == present or not engines.find(keyframes[-1].shown, reduction)):
            return steps
        self.working_size.note_change(wanted - steps, backlog, now)
        if wanted > steps:
            self.shedder.try_again()
        return wanted
