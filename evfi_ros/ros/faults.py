"""Errors that the node carries on after."""

from __future__ import annotations

import logging
import time
from collections import Counter

from evfi_ros.errors import BrokenMessageError, one_line

_log = logging.getLogger(__name__)
_LOG_EVERY = 5.0
_RECENT = 5.0  # Seconds for which an error stays in the diagnostics.


class Faults:
    """Counts `broken_messages` and `errors` from any thread, and logs each kind at most every few seconds."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._latest: tuple[float, str] | None = None
        self._logged: dict[str, float] = {}

    def report(self, error: BaseException) -> None:
        kind, now = "broken_messages" if isinstance(error, BrokenMessageError) else "errors", time.monotonic()
        self.counts[kind] += 1
        self._latest = now, one_line(error)
        if now - self._logged.get(kind, -_LOG_EVERY) >= _LOG_EVERY:
            self._logged[kind] = now
            _log.warning("%s (%d %s so far)", one_line(error), self.counts[kind], kind.replace("_", " "))

    @property
    def recent(self) -> str | None:
        latest = self._latest
        return latest[1] if latest and time.monotonic() - latest[0] < _RECENT else None
