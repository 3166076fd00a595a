"""The double integral, the rows' clocks, and measuring a shutter."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evfi_ros import Events
from evfi_ros.events.grid import Grid
from evfi_ros.shutter.integral import Response, double_integral
from evfi_ros.shutter.meter import ShutterMeter
from evfi_ros.shutter.patches import sample
from evfi_ros.shutter.timing import Shutter, heights_of_rows, on_row_clocks

from support.clips import MS, blurring_rig, events_of, frames_of


def random_events(seed, count=3000):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.integers(-30 * MS, 30 * MS, count))
    return Events(t, rng.integers(9, size=count), rng.integers(8, size=count), rng.integers(2, size=count))


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 20), st.integers(-25, 25), st.sampled_from([1, 2.2]))
def test_the_integral_is_the_light_at_the_stamp_over_its_mean_in_each_rows_exposure(seed, exposure, readout, gamma):
    events, shutter = random_events(seed, 600), Shutter(exposure * MS, readout * MS)
    got = double_integral(events, 0, shutter, Response(-0.1, 0.15, gamma), Grid.in_place((8, 8), 1, (8, 8))).log_gain
    for y, middle in enumerate(shutter.delays(heights_of_rows(8))[:, 0]):
        own = events[(events.y == y) & (events.x == 3)]
        levels = np.r_[0, np.where(own.p, 0.15, -0.1).cumsum()]
        during = levels[np.searchsorted(own.t, middle + np.linspace(-0.5, 0.5, 20001) * shutter.exposure)]
        wanted = levels[np.searchsorted(own.t, 0)] - np.log(np.exp(gamma * during).mean()) / gamma
        assert got[y, 3] == pytest.approx(wanted, abs=1e-3)


def test_the_last_pixel_of_an_odd_size_has_a_bin():
    grid = Grid.in_place((5, 3), 1, (3, 5))
    assert double_integral(Events([0], [4], [2], [1]), 0, Shutter(MS), Response(), grid).bins[:, 1, 2].sum() == 1


def test_a_pixel_that_never_stops_firing_gives_a_finite_gain():
    count = 50_000
    for polarity in (0, 1):
        events = Events(np.arange(count) * 400 - 10 * MS, [1] * count, [1] * count, [polarity] * count)
        assert np.isfinite(
            double_integral(events, 0, Shutter(20 * MS), Response(), Grid.in_place((4, 4), 1, (4, 4))).log_gain
        ).all()


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(-25, 25))
def test_on_the_rows_clocks_each_event_is_kept_once_and_in_order(seed, readout):
    events, rows = random_events(seed), Shutter(0, readout * MS).delays(heights_of_rows(8))
    pieces = [on_row_clocks(events, rows, *span) for span in ((-10 * MS, 1_234_567), (1_234_567, 10 * MS))]
    got, times = Events.join(pieces), events.t - rows[events.y, 0]
    inside = np.flatnonzero((times >= -10 * MS) & (times < 10 * MS))
    assert (np.diff(got.t) >= 0).all()
    assert len(got) == len(inside)
    ours, theirs = (
        np.lexsort((got.t, got.p, got.x, got.y)),
        np.lexsort([x[inside] for x in events.columns[::3] + events.columns[1:3]]),
    )
    np.testing.assert_allclose(got.t[ours], times[inside][theirs], atol=MS / 20)


@cache
def measured(exposure, readout, gamma=2.0, lag=0):
    items = list(blurring_rig(exposure / 1000, readout / 1000, gamma=gamma).record(25, 9))
    frames, events, meter = frames_of(items), events_of(items), ShutterMeter()
    events = Events(events.t + lag * MS, events.x, events.y, events.p)
    for first, second in pairwise(frames[1:-1]):
        meter.add(sample(first, second, events), (None, None), None)
    return meter


@pytest.mark.parametrize(("exposure", "readout"), [(0, 0), (12, 0), (36, 0), (1, 25), (15, -20)])
def test_the_exposure_and_the_readout_are_measured(exposure, readout):
    shutter = measured(exposure, readout).shutter
    assert shutter.exposure / MS == pytest.approx(exposure, abs=4)
    assert shutter.readout / MS == pytest.approx(readout, abs=2 * bool(readout))


@pytest.mark.parametrize("gamma", [1.0, 2.2])
def test_the_response_is_measured(gamma):
    response = measured(25, 0, gamma).response
    assert response.gamma == pytest.approx(gamma, abs=0.35)
    assert response.step == pytest.approx(0.25 / gamma, rel=0.3)


def test_a_lag_is_measured_and_follows_the_alignment():
    prompt, late = measured(12, 0), measured(12, 0, lag=4)
    assert (late.shutter.lag - prompt.shutter.lag) / MS == pytest.approx(4, abs=0.3)
    late.shift(4 * MS)
    assert late.shutter.lag / MS == pytest.approx(prompt.shutter.lag / MS, abs=0.3)
