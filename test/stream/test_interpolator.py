from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from evfi_ros import Events, EvfiError, Frame, Interpolator
from evfi_ros.recordings.base import packets

from support.clips import MS, assert_same_frames, events_of, frames_of, moved, simulated

RENDERER = Interpolator(backend="onnxruntime").renderer
STILL = simulated()[0].image


def stream(**settings):
    return Interpolator(RENDERER, **settings)


def times(frames):
    return [frame.t / MS for frame in frames]


def event(t):
    return Events([t], [0], [0], [1])


def test_keyframes_pass_unchanged_between_evenly_spaced_frames():
    frames = list(stream().run(simulated()))
    assert times(frames) == list(range(0, 161, 10))
    assert [frame.synthesized for frame in frames[:5]] == [False, True, True, True, False]
    assert_same_frames(frames[::4], frames_of(simulated()))


@hypothesis_settings(max_examples=15)
@given(st.randoms())
def test_the_order_of_the_two_topics_changes_no_pixel(rng):
    items = moved(simulated(12), np.eye(3), (96, 64), lag=rng.choice([0, 8, -20]) * MS)
    topics = [frames_of(items), list(packets(events_of(items), rng.randrange(1, 70) * MS))]
    lead = rng.random()
    mixed = []
    while any(topics):
        mixed.append((topics[rng.random() < lead] or topics[0] or topics[1]).pop(0))
    assert_same_frames(list(stream().run(mixed)), list(stream().run(items)))


def test_a_late_batch_is_used_and_a_repeated_one_is_not():
    a, b, c, d = simulated()[1::2]
    for batches in ([a, c, b, d], [a, b, d, c], [a, b, c, b, d]):
        assert_same_frames(list(stream().run([*batches, *frames_of(simulated())])), list(stream().run(simulated())))


def test_a_full_buffer_matters_only_if_it_loses_events_that_are_needed():
    def flood(start):
        return Events(start + np.arange(200_000), *np.zeros((3, 200_000), int))

    for start, starved in ((-MS, False), (MS, True)):
        running = stream(buffer_megabytes=1)
        list(running.run([flood(start), *frames_of(simulated(2))]))
        assert (running.ordering.ring.overflowed > 0, running.ordering.starved) == (True, starved)


def test_a_frame_waits_for_its_events_until_told_that_none_come():
    running = stream()
    assert times(running.push(Frame(0, STILL))) == [0]
    assert running.push(Frame(40 * MS, STILL)) == running.push(event(39 * MS)) == running.advance(39 * MS) == []
    assert times(running.push(event(40 * MS))) == [10, 20, 30, 40]
    assert running.push(Frame(80 * MS, STILL)) == []
    assert times(running.advance(80 * MS)) == [50, 60, 70, 80]


def test_the_wait_is_bounded():
    running = stream(max_wait=0.2)
    counts = [len(running.push(Frame(index * 100 * MS, STILL))) for index in range(6)]
    assert counts == [1, 0, 0, 4, 4, 4]


@pytest.mark.parametrize("rate", [25, 60, 100, 333])
def test_rate_is_met_on_average_despite_jitter(rate):
    stamps = np.arange(26) * 40 * MS + np.random.default_rng(0).integers(-MS, MS, 26)
    frames = list(stream(rate=rate).run(Frame(t, STILL) for t in stamps))
    assert abs(len(frames) - 1 - rate) <= 1
    assert [frame.t for frame in frames if not frame.synthesized] == stamps.tolist()
    assert np.diff([frame.t for frame in frames]).min() > 0.6e9 / rate


def test_requested_times_come_once_and_exactly():
    running = stream(factor=1)
    for t in (-5, 1, 13_000_001, 13_000_001, 40 * MS, 10**12):
        running.request(t)
    assert [frame.t for frame in running.run(simulated(2))] == [0, 1, 13_000_001, 40 * MS]
    running.push(Frame(0, STILL))
    with pytest.raises(EvfiError, match="too late"):
        running.request(-1)


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (65, 97, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_a_still_scene_of_any_kind_stays_exactly_still(shape, dtype, mode):
    picture = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=shape, dtype=dtype)
    frames = list(Interpolator(mode=mode).run(Frame(index * 40 * MS, picture) for index in range(3)))
    assert sum(frame.synthesized for frame in frames) >= 3
    assert_same_frames(frames, [Frame(frame.t, picture) for frame in frames])


def test_sixteen_bits_give_the_pictures_of_eight():
    deep = [replace(x, image=x.image.astype(np.uint16) * 257) if isinstance(x, Frame) else x for x in simulated()]
    for wide, narrow in zip(stream().run(deep), stream().run(simulated()), strict=True):
        assert np.abs(wide.image / 257 - narrow.image).max() < 0.51


def test_a_caller_may_reuse_its_arrays():
    running, buffer, frames = stream(), np.empty_like(STILL), []
    for item in simulated():
        if isinstance(item, Frame):
            buffer[:] = item.image
        made = running.push(replace(item, image=buffer) if isinstance(item, Frame) else item)
        frames += [replace(frame, image=frame.image.copy()) for frame in made]
        for frame in made:
            frame.image[:] = 0
    assert_same_frames(frames + running.flush(), list(stream().run(simulated())))


def test_time_offset_is_added_to_event_times():
    late = [replace(x, t=x.t + 25 * MS) if isinstance(x, Events) else x for x in simulated()]
    assert_same_frames(list(stream(time_offset=-0.025).run(late)), list(stream().run(simulated())))


@pytest.mark.parametrize("interval", [2 * MS, 1000 * MS])
def test_keyframes_from_2_ms_to_1_s_apart(interval):
    assert len(list(Interpolator().run(simulated(4, rate=10**9 / interval, speed=MS * 20 / interval)))) == 13


def test_nothing_is_made_up_across_a_long_gap_or_a_change_of_size():
    items = [Frame(0, STILL), Frame(60_000 * MS, STILL), Frame(60_040 * MS, STILL[:32]), Frame(60_080 * MS, STILL[:32])]
    assert [frame.synthesized for frame in stream().run(items)] == [False] * 3 + [True] * 3 + [False]


def test_one_late_keyframe_is_dropped_and_a_loop_starts_again():
    assert times(stream(factor=1).run(Frame(t * MS, STILL) for t in (0, 80, 40, 80, 120))) == [0, 80, 120]
    once = list(stream(auto_align=False).run(simulated(8)))
    assert_same_frames(list(stream(auto_align=False).run(simulated(8) * 2)), once * 2)


def test_factor_changes_while_it_runs():
    running, items = stream(), simulated()
    frames = [frame for item in items[:6] for frame in running.push(item)]
    running.update(factor=2)
    assert times([*frames, *running.run(items[6:])]) == [*range(0, 81, 10), 100, 120, 140, 160]


def test_a_new_factor_ends_a_rate():
    running = stream(rate=50)
    running.update(time_offset=0.0)
    assert len(list(running.run(simulated(2)))) == 3
    running.update(factor=8)
    assert len(list(running.run(simulated(2)))) == 9


@pytest.mark.parametrize(
    "other", [{"mode": "predict"}, {"model": "evfia"}, {"weights": "a.onnx"}, {"backend": "numba"}, {"threads": 3}]
)
def test_a_setting_that_the_renderer_cannot_honour_is_refused(other):
    with pytest.raises(EvfiError, match=f"the renderer was made with {next(iter(other))}="):
        Interpolator(RENDERER, **other)


def test_a_stream_takes_its_renderers_mode():
    first = Interpolator(mode="predict")
    again = Interpolator(first.renderer, model="realtime")
    assert_same_frames(list(again.run(simulated())), list(first.run(simulated())))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"factor": 0}, "factor=0: .* greater than or equal to 1"),
        ({"factor": 10**6}, "less than or equal to 128"),
        ({"rate": float("nan")}, "rate=nan"),
        ({"facter": 2}, "no setting called facter"),
        ({"backend": "cuda"}, "'auto', 'tensorrt'"),
        ({"crop": "1,2,3"}, "crop"),
        ({"frame_stamp": "end"}, "needs exposure"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(EvfiError, match=cause):
        Interpolator(**settings)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Frame(0.5, STILL), "integer nanoseconds"),
        (lambda: Frame(0, STILL / 255), "uint8 or uint16"),
        (lambda: Events([0.5], [0], [0], [1]), "integers"),
        (lambda: Events([1, 2], [0], [0], [1]), "one length"),
    ],
)
def test_bad_items_are_refused(make, cause):
    with pytest.raises(EvfiError, match=cause):
        make()
