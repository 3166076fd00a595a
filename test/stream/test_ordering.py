"""Late, repeated, stray and restarted input, case by case."""

from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator, read
from evfi_ros.evaluation.skip_protocol import evaluate
from evfi_ros.recordings.base import Recording, Selection, merged, packets
from evfi_ros.stream.intervals import intervals
from evfi_ros.stream.ordering import Ordering
from evfi_ros.stream.settings import Settings

from support.clips import MS, assert_same_events, assert_same_frames, events_of, frames_of, simulated


def in_packets(items, span=4 * MS):
    return [part for item in items for part in ([item] if isinstance(item, Frame) else packets(item, span))]


def ordered(batches):
    ordering = Ordering(Settings())
    for batch in batches:
        list(ordering.take(batch))
    return ordering


def dense(count=40_000):
    """Microsecond times, several events at each, so that packets share their first and last instants."""
    rng = np.random.default_rng(0)
    events = Events(np.sort(rng.integers(10_000, size=count)) * 1000, *rng.integers(200, size=(3, count)))
    return events, [events[start : start + 2000] for start in range(0, count, 2000)]


def in_any_order_of_equal_times(events):
    return events[np.lexsort(events.columns[::-1])]


def test_late_packets_of_a_dense_stream_are_all_kept():
    events, sent = dense()
    sent[1:-1:2], sent[2::2] = sent[2::2], sent[1:-1:2]
    ordering = ordered(sent)
    assert_same_events(*map(in_any_order_of_equal_times, (ordering.ring.between(0, 10 * MS), events)))
    assert ordering.counts["repeated_events"] == 0


@pytest.mark.parametrize("repeat", [slice(6000, 8000), slice(38_000, None), slice(500, 23_456)])
def test_a_repeat_is_used_once_however_recent_and_however_it_is_cut(repeat):
    events, sent = dense()
    ordering = ordered([*sent, events[repeat], Events([10 * MS], [0], [0], [0])])
    assert_same_events(ordering.ring.between(0, 10 * MS), events)
    assert ordering.counts["repeated_events"] == len(events[repeat])


def test_a_pixel_may_fire_twice_in_the_instant_that_two_packets_share():
    assert len(ordered([Events([1, 5], [0, 3], [0, 3], [1, 1]), Events([5, 9], [3, 0], [3, 0], [1, 1])]).ring) == 4


def test_one_event_an_hour_ahead_in_a_file_changes_no_pixel(tmp_path, caplog):
    frames, events = frames_of(simulated(45)), events_of(simulated(45))
    arrays = {"frames": [f.image for f in frames], "frame_t": [f.t for f in frames], "x": events.x, "y": events.y}
    t = events.t + 3_600_000 * MS * (np.arange(len(events)) == 1000)
    np.savez(tmp_path / "stray.npz", **arrays, t=t, p=events.p)
    without = merged(iter(frames), iter([events[t == events.t]]))
    assert_same_frames(list(Interpolator().run(read(tmp_path / "stray.npz"))), list(Interpolator().run(without)))
    assert "1 events have times far from those around them" in caplog.text


@pytest.mark.parametrize("first", [0, 5])
def test_a_run_of_packets_with_future_times_is_taken_back(first):
    sent = list(packets(events_of(simulated(9)), 10 * MS))
    wrong = [replace(packet, t=packet.t + 9000 * MS) for packet in sent[:4]]
    ordering = ordered([*sent[:first], *wrong, *sent[first:]])
    assert_same_events(ordering.ring.between(0, 10**12), events_of(sent))
    assert ordering.counts["stray_events"] == len(events_of(wrong))


def test_events_after_a_real_silence_are_used():
    items = [x for x in in_packets(simulated(30)) if isinstance(x, Frame) or not 200 * MS <= x.t[0] < 800 * MS]
    stream = Interpolator(auto_align=False)
    assert_same_frames(list(stream.run(items))[84:], list(Interpolator(auto_align=False).run(simulated(30)))[84:])
    assert stream.counts["stray_events"] == 0


@pytest.mark.parametrize("lead", [-3, 0, 3])
@pytest.mark.parametrize("length", [8, 40])
def test_each_lap_of_a_loop_gets_its_events_whichever_topic_loops_first(length, lead):
    lap = in_packets(simulated(length), 20 * MS)
    places = [index + lead * isinstance(item, Frame) for index, item in enumerate(lap * 2)]
    items = [item for _, item in sorted(zip(places, lap * 2, strict=True), key=lambda pair: pair[0])]
    once, twice = (list(Interpolator(auto_align=False).run(each)) for each in (lap, items))
    assert_same_frames(twice[len(once) :], once)


def test_evaluation_and_training_get_late_packets_and_second_laps():
    lap = in_packets(simulated(12), 10 * MS)
    late = lap.copy()
    late.insert(19, late.pop(16))
    wanted, got = (list(intervals(items, Ordering(Settings()))) for items in (lap, late * 2))
    assert [each.run for each in got] == [0] * 12 + [1] * 12
    for a, b in zip(got, wanted * 2, strict=True):
        assert_same_events(a.events, b.events)
    recording = Recording("loop", Selection())
    recording.selected = lambda: iter(lap * 2)
    assert evaluate(Interpolator(factor=1), recording, skip=1).frames == 10


def test_asking_changes_no_pixel():
    size = {"resize": "60x40"}
    stream, frames = Interpolator(**size), []
    ordering, everything = stream.ordering, events_of(simulated(9))
    for item in simulated(9):
        frames += stream.push(item)
        ordering.has_events_until(10**12), ordering.event_times(ordering.keyframes), list(stream.judge.problems())
        stream.alignment.mapped(everything)
    assert_same_frames(frames + stream.flush(), list(Interpolator(**size).run(simulated(9))))
