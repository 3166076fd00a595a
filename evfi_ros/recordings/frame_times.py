"""When frames that are stored apart from their events were taken."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.align.triggers import pulses
from evfi_ros.errors import UndecidedError
from evfi_ros.items import MILLISECOND, Array
from evfi_ros.recordings.sources import EventSource, FrameSource, Pictures, Stamps
from evfi_ros.recordings.stamps import may_be_numbers, stamps_in_names
from evfi_ros.recordings.units import (
    CLEAR_OVERLAP,
    date_unit,
    event_timing,
    frame_timing,
    overlap,
    unit_alone,
    units_together,
)

_NEAR = 100 * MILLISECOND


def needs_times(cause: str) -> UndecidedError:
    return UndecidedError(cause, "frame_times", hint="FILE, with a time for each frame")


def with_unit(stamps: Stamps, events: EventSource | None) -> tuple[Stamps, int | None]:
    """Return the stamps with their unit, and the events' unit if there are any."""
    frames, others = frame_timing(stamps), event_timing(events) if events else None
    units = units_together(frames, others) if others else (unit_alone(frames), None)
    return replace(stamps, unit=units[0]), units[1]


def _overlap(stamps: Stamps, events: EventSource | None) -> float:
    """Return 1 if there is nothing to compare them with."""
    stamps, unit = with_unit(stamps, events)
    others = event_timing(events) if events else None
    return overlap(frame_timing(stamps), stamps.unit or 1, others, unit or 1) if others else 1


def find_stamps(frames: FrameSource, events: EventSource | None, beside: Stamps | None, unit: int | None) -> Stamps:
    """Take the file `beside` the frames, the triggers, the pictures' names or the video's own times."""
    if beside and not (events and events.has_triggers and not _overlap(beside, events) and len(events.triggers())):
        return beside
    try:
        if events and (stamps := _from_triggers(events, len(frames))):
            return stamps
    except UndecidedError as error:
        stamps = beside or _from_names(frames, events, unit)
        if not (stamps and events):
            raise
        events.note(f"{error.cause}, so the frames' times are from {stamps.origin}")
        return stamps
    edges = f"{events.path.name} has {len(events.triggers())} trigger edges" if events else ""
    if stamps := beside or _from_names(frames, events, unit) or frames.own_stamps:
        if events and len(events.triggers()):
            events.note(f"has {len(frames)} frames, but {edges}, so the frames' times are from {stamps.origin}")
        return stamps
    lacks = f", and {edges}" * bool(edges)
    raise needs_times(f"has {len(frames)} {frames.kind}, but no times in a file beside them or in their names{lacks}")


def _from_names(frames: FrameSource, events: EventSource | None, unit: int | None) -> Stamps | None:
    if not isinstance(frames, Pictures) or not (values := stamps_in_names(frames.paths)):
        return None
    values, paths = zip(*sorted(zip(values, frames.paths, strict=True)), strict=True)  # type: ignore[assignment]
    stamps = Stamps("the pictures' names", values, unit)
    is_date = date_unit(float(values[0]), frame_timing(stamps).units)
    if not (unit or is_date or (not may_be_numbers(values) and _overlap(stamps, events) >= CLEAR_OVERLAP)):
        return None
    frames.paths = list(paths)
    return stamps


def _from_triggers(events: EventSource, count: int) -> Stamps | None:
    """Return None if no input fires about as often as there are frames."""
    edges, misfits = np.sort(events.triggers()), []
    for channel in np.unique(edges["channel"]).tolist():
        t, widths = pulses(edges[edges["channel"] == channel], "both")
        origin = f"the trigger pulses on input {channel} of {events.path.name}"
        numbers = _numbers(t)
        if len(t) == count or (len(t) > 1 and _is_cut(events, t, count) and numbers[-1] + 1 == len(t)):
            if len(t) < count:
                events.note(f"has {count} frames, but {events.path.name} ends after {len(t)} pulses; the rest are left")
            return Stamps(origin, t.tolist(), 1, exposures=widths.tolist() if widths.any() else None, from_first=True)
        if len(t) > 0.9 * count and numbers[-1] + 1 == count and (np.diff(numbers) > 0).all():
            events.note(f"has {count} frames and {len(t)} trigger pulses; those that were lost follow from the rate")
            return Stamps(origin, (t[0] + np.interp(range(count), numbers, t - t[0]).astype(np.int64)).tolist(), 1)
        if 1 < len(t) <= 2 * count + 2:
            misfits.append(f"{len(t)} trigger pulses on input {channel}")
    if misfits:
        raise needs_times(f"has {count} frames, but {events.path.name} has {' and '.join(misfits)}")
    return None


def _numbers(t: Array) -> Array:
    """Return each pulse's number at a steady rate."""
    steps = np.diff(t)
    return np.r_[0, np.cumsum(np.rint(steps / max(np.median(steps), 1)))] if len(steps) else np.zeros(1)


def _is_cut(events: EventSource, t: Array, count: int) -> bool:
    """Return whether the file ends among the pulses, and either is truncated or began before the camera did."""
    longest = 1.5 * np.median(np.diff(t))
    began_before = events.first is not None and t[0] - events.first.t[0] > longest
    return len(t) < count and events.last() - t[-1] < longest and (events.truncated or began_before)


def in_nanoseconds(stamps: Stamps) -> tuple[list[int], list[int] | None]:
    """Return the middles of the exposures, and their lengths if they are known."""
    times = [round(value * (stamps.unit or 1)) for value in stamps.values]
    if stamps.ends is None:
        return times, None if stamps.exposures is None else list(stamps.exposures)
    exposures = [round(end * (stamps.unit or 1)) - t for t, end in zip(times, stamps.ends, strict=True)]
    return [t + exposure // 2 for t, exposure in zip(times, exposures, strict=True)], exposures


def events_zero(times: list[int], events: EventSource, *, of_a_video: bool) -> int:
    """Return the event time from which the frames' times count: not 0 if they fit clearly better that way."""
    if events.first is None or times[0] >= events.first.t[0] - _NEAR or not (events.zero or of_a_video):
        return 0
    first, last, t = int(events.first.t[0]), events.last(), np.array(times)
    zero = events.zero or first
    as_is, moved = (np.mean((t + shift >= first - _NEAR) & (t + shift <= last + _NEAR)) for shift in (0, zero))
    return zero if (moved > as_is and moved > 0.9) or (of_a_video and not as_is) else 0
