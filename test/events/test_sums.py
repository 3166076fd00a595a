import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evfi_ros import Events
from evfi_ros.align.geometry import Calibration, View
from evfi_ros.align.pixel_map import PixelMap
from evfi_ros.events.faults import flicker, is_mains_flicker, lost, silence
from evfi_ros.events.grid import Grid
from evfi_ros.events.sums import EventSums

from support.clips import MS, similarity

SIZE = (25, 13)


def scattered(count, size, end, seed=0):
    rng = np.random.default_rng(seed)
    return Events(np.sort(rng.integers(end, size=count)), *(rng.integers(top, size=count) for top in (*size, 2)))


def counted(events, reduction):
    counts = np.zeros((2, 16, 32))
    inside = events[(events.x < SIZE[0] // reduction * reduction) & (events.y < SIZE[1] // reduction * reduction)]
    np.add.at(counts, (inside.p, inside.y // reduction, inside.x // reduction), 1 / reduction**2)
    return counts


@given(st.integers(1, 300), st.integers(1, 3), st.lists(st.integers(50, 900), min_size=2, max_size=4), st.booleans())
def test_any_stretch_is_summed_exactly(duration, reduction, times, extended):
    events, times = scattered(900, (30, 20), 1000), sorted(times)
    sums = EventSums(50, duration, Grid.in_place(SIZE, reduction, (16, 32)), intervals=3)
    sums.extend(events, times[-1 if extended else 0])
    counts = sums.counts(events, times[0], times[-1])
    np.testing.assert_allclose(counts, counted(events.between(times[0], times[-1]), reduction), atol=1e-4)
    for signs, start, end in zip(sums.bins(events, times), times, times[1:], strict=False):
        darker, brighter = counted(events.between(start, end), reduction)
        np.testing.assert_allclose(signs, (brighter - darker).reshape(8, 2, 16, 2).sum(axis=(1, 3)), atol=1e-4)


@pytest.mark.parametrize("sensor", [(12, 8), (48, 32), (60, 40)])
@pytest.mark.parametrize("reduction", [1, 2])
def test_a_sensor_of_any_fineness_gives_each_working_pixel_its_mean(sensor, reduction):
    y, x = np.indices(sensor[::-1]).reshape(2, -1)
    events, view = Events(0 * x, x, y, 1 + 0 * x), View.of((24, 16))
    pixel_map = PixelMap(Calibration(similarity(sensor, view.size, scale=24 / sensor[0]), inverted=True), sensor, view)
    counts = EventSums(0, 20, pixel_map.grid(reduction, (16, 32))).counts(events, 0, 1)
    np.testing.assert_allclose(counts[0, 1 : 16 // reduction - 1, 1 : 24 // reduction - 1], 1, atol=1e-5)
    assert not counts[1].any()


def test_events_land_between_pixels_and_those_after_the_interval_by_the_later_map():
    size = (16, 16)
    now, later = (
        PixelMap(Calibration(similarity(size, size, shift=(x, 0))), size, View.of(size)).grid(1, size)
        for x in (0.25, 4)
    )
    events, sums = Events([5, 25], [4, 4], [6, 6], [1, 1]), EventSums(0, 20, now, later, 2)
    sums.extend(events, 40)
    np.testing.assert_allclose(sums.counts(events, 0, 20)[1, 6, 3:7], [0, 0.75, 0.25, 0], atol=1e-3)
    assert sums.counts(events, 20, 40)[1, 6, 8] == 1
    assert sums.bins(events, [0, 20, 40])[:, 3].argmax(axis=1).tolist() == [2, 4]


def test_a_hot_pixel_is_not_counted_but_a_busy_edge_is():
    x, y = np.repeat([[2, 6, 6, 6], [2, 4, 5, 6]], 30, axis=1)
    counts = EventSums(0, 20, Grid.in_place((8, 8), 1, (8, 8))).counts(Events(0 * x, x, y, 1 + 0 * x), 0, 20)
    assert (counts[1, 2, 2], counts[1, 5, 6]) == (0, 30)


def test_silence_is_the_share_that_a_busy_sensor_lost():
    events, whole = scattered(40_000, SIZE, 40 * MS), (0, 40 * MS)
    lossy = events[(events.t < 10 * MS) | (events.t >= 25 * MS)]
    assert silence(events, *whole, whole) == silence(Events.none(), *whole, whole) == 0
    assert silence(lossy, 0, 20 * MS, whole) == pytest.approx(0.5, abs=0.03)
    assert silence(lossy[::2000], *whole, whole) < 0.05


def test_events_are_lost_when_they_are_cut_off_but_not_when_motion_dies_down_or_begins():
    events = scattered(60_000, SIZE, 60 * MS)
    slowing = events[np.random.default_rng(0).random(len(events)) < (45 - events.t / MS) / 30]
    cases = events[events.t < 45 * MS], slowing, events[events.t > 50 * MS]
    assert [lost(each, 0, 40 * MS, 60 * MS) for each in cases] == [0.75, 0, 0]


def test_flicker_is_polarity_that_swings_in_step():
    events = scattered(40_000, SIZE, 40 * MS)
    lamp, dimming = (Events(events.t, events.x, events.y, p) for p in (events.t // (5 * MS) % 2, 0 * events.p))
    assert [flicker(each, 0, 40 * MS) for each in (events, lamp, dimming)] == pytest.approx([0, 1, 0], abs=0.05)
    there_and_back = Events(events.t, events.x, events.y, events.t < 20 * MS)
    assert [is_mains_flicker(each, 0, 40 * MS) for each in (events, lamp, there_and_back)] == [False, True, False]
