"""Quarters and eighths of an interval, from weights that know only the midpoint."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from evfi_ros.items import Frame

_EIGHTHS = 8
_JITTER = 0.015  # Of an interval: real cameras' frames are not spaced exactly evenly.


def nearest_eighth(start: int, end: int, t: int) -> int | None:
    eighth = round(_EIGHTHS * (t - start) / (end - start))
    return eighth if 0 < eighth < _EIGHTHS and abs((t - start) / (end - start) - eighth / _EIGHTHS) <= _JITTER else None


class Halving:
    """Makes each frame from the four evenly spaced ones around it, making those first if need be."""

    def __init__(self) -> None:
        self._made: dict[tuple[Frame, int], Frame] = {}

    def frame(
        self, keyframes: Sequence[Frame], first: int, eighth: int, t: int, render: Callable[[list[Frame], int], Frame]
    ) -> Frame:
        """Return the frame at `t`, which is about that `eighth` of the interval from `keyframes[first]`."""
        self._made = {key: frame for key, frame in self._made.items() if key[0] in keyframes}

        def at(position: int, exactly: int | None = None) -> Frame:
            # Past the ends of the stream, the nearest keyframe is repeated.
            position = min(max(position, 0), _EIGHTHS * (len(keyframes) - 1))
            index, part = divmod(position, _EIGHTHS)
            if not part:
                return keyframes[index]
            start, key = keyframes[index].t, (keyframes[index], part)
            if key not in self._made or exactly not in (None, self._made[key].t):
                step = part & -part
                time = start + (keyframes[index + 1].t - start) * part // _EIGHTHS if exactly is None else exactly
                self._made[key] = render([at(position + side * step) for side in (-3, -1, 1, 3)], time)
            return self._made[key]

        return at(_EIGHTHS * first + eighth, t)
