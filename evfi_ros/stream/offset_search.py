"""Searching a recording for what lies beyond the stream's reach: an offset of seconds, or swapped axes."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from evfi_ros.align.evidence import LIVELY, REACH, SHORTEST_INTERVAL, Evidence
from evfi_ros.align.geometry import Calibration
from evfi_ros.align.sensor_grid import SensorGrid
from evfi_ros.align.timing import LEAST_MATCH, is_only_answer, likelihoods, typical_match
from evfi_ros.errors import EvfiError
from evfi_ros.items import MILLISECOND, SECOND, Events, Item
from evfi_ros.recordings.base import Recording
from evfi_ros.stream.auto_align import evidence_of
from evfi_ros.stream.event_judge import Finding
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.intervals import keyframe_pairs
from evfi_ros.stream.ordering import FURTHEST_OFFSET, Ordering
from evfi_ros.stream.settings import Settings

_log = logging.getLogger(__name__)
_STEP = 2 * MILLISECOND
_INTERVALS, _FEWEST = 12, 3
_APART = 100 * MILLISECOND  # So that they show different motion.
_MOST_FRAMES = 1500
_EVENT_RATE = 1.5e6 / SECOND  # A denser stream is thinned to this.
_MOST_EVENTS = 10_000_000
_SURE = 0.5  # A match beyond which nothing better is looked for.
_LEAD = 0.15


def search(recording: Recording, settings: Settings) -> Finding:
    """Read the start of a recording: once if the events match the frames as they are, and else twice."""
    notes = recording.notes.copy()
    near, _ = _best(recording, settings, REACH)
    finding = Finding(matches=True if near >= LEAST_MATCH else None)
    if near < _SURE:
        match, far = _best(recording, settings, FURTHEST_OFFSET)
        finding = far if match >= near + _LEAD or (near < LEAST_MATCH / 2 and not far.matches) else finding
    for note in recording.notes:
        recording.notes[note] = notes[note]  # The reading that follows counts them.
    return finding


def prepare(stream: Interpolator, recording: Recording) -> None:
    """Search a recording before it is streamed. `auto_align` applies what is found; the judge names what is left."""
    finding = search(recording, stream.settings)
    if stream.settings.auto_align:
        stream.alignment.correct(finding.offset, swap_axes=finding.swapped)
        if finding.offset:
            _log.info("auto_align: events match the frames with %+.3f s added to their times", finding.offset / SECOND)
        if finding.swapped:
            _log.info("auto_align: events match the frames with their x and y swapped")
        finding = Finding(finding.matches)
    stream.judge.finding = finding


def _thinned(items: Iterable[Item]) -> Iterator[Item]:
    with suppress(EvfiError):  # The reading that follows reports it.
        for item in items:
            if isinstance(item, Events) and len(item) > 1:
                item = item[:: int(np.clip(item.density / _EVENT_RATE, 0, 64)) + 1]
            yield item


def _lively(items: Iterable[Item], ordering: Ordering, reach: int) -> Iterator[Evidence]:
    latest = None
    for first, second in islice(
        keyframe_pairs(_thinned(items), ordering, reach=reach, shortest=SHORTEST_INTERVAL), _MOST_FRAMES
    ):
        if first is None or (latest is not None and 0 <= first.t - latest < _APART):
            continue
        if evidence_of(ordering, first, second, 1, 0).liveliness >= LIVELY / 10:
            latest = first.t
            yield evidence_of(ordering, first, second, _MOST_EVENTS, reach)


def _best(recording: Iterable[Item], settings: Settings, reach: int) -> tuple[float, Finding]:
    """Return the best match within `reach`, and what it takes."""
    ordering = Ordering(settings.model_copy(update={"white": None, "max_wait": settings.max_wait + reach / SECOND}))
    alignment, lags = ordering.alignment, np.arange(-reach, reach + 1, _STEP)
    totals, count, lively = np.zeros((2, 2, len(lags))), 0, 0  # As given and swapped, each in both polarities.
    for evidence in islice(_lively(recording, ordering, reach), _INTERVALS):
        size, event_size = evidence.frame_size, alignment.event_size
        may_swap = not settings.calibration and (event_size == size[::-1] or not alignment.knows_sensor_size)
        if event_size is None or size != alignment.frame_size or not (alignment.given or may_swap):
            break
        if alignment.given:
            totals[0] += likelihoods(SensorGrid(alignment.given, event_size, size).correlations(evidence, lags))
        if may_swap and reach > REACH:
            swapped_grid = SensorGrid(Calibration.swapped(size), size[::-1], size)
            totals[1] += likelihoods(swapped_grid.correlations(evidence, lags))
        count, lively = count + 1, lively + (evidence.liveliness >= LIVELY and len(evidence.events) > 0)
        if reach == REACH and count > _FEWEST and typical_match(totals.max() / count) >= _SURE:
            break
    swapped, inverted, index = map(int, np.unravel_index(totals.argmax(), totals.shape))
    match = typical_match(totals.max() / max(count, 1))
    if match < LEAST_MATCH:
        return match, Finding(matches=False if lively >= _FEWEST and match < 0.7 * LEAST_MATCH else None)
    if count < _FEWEST or not is_only_answer(totals[swapped], inverted, index):
        return match, Finding()
    # The stream follows a smaller lag by itself.
    return match, Finding(True, -int(lags[index]) * bool(abs(lags[index]) > 0.8 * REACH), bool(swapped))
