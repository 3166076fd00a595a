import numpy as np
import pytest

from evfi_ros import Frame, Interpolator

from support.clips import MS, assert_same_frames, frames_of, simulated

STAMPS = [int(t * MS) for t in (43.1, 47.7, 80, 133.3, 139, 251.9, 400.001)]


def synced(items, delay, stamps=STAMPS, **settings):
    """Give each stamp `delay` after its time, by the keyframes' clock."""
    stream, waiting, frames, regular = Interpolator(history=0.5, auto_align=False, **settings), list(stamps), [], []
    for item in items:
        regular += stream.push(item)
        while waiting and isinstance(item, Frame) and waiting[0] + delay <= item.t:
            stream.sync(waiting.pop(0))
        frames += stream.synced()
    regular += stream.flush()
    return frames + stream.synced(), regular, stream


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize("delay", [-300 * MS, 0, 90 * MS, 460 * MS])
def test_a_stamp_gets_the_frame_that_a_request_would_have_however_late_it_comes(mode, delay):
    items, asked = simulated(24), Interpolator(factor=1, mode=mode, auto_align=False)
    for t in STAMPS:
        asked.request(t)
    frames, regular, stream = synced(items, delay, mode=mode)
    assert_same_frames(frames, [frame for frame in asked.run(items) if frame.t in STAMPS])
    assert [frame.synthesized for frame in frames] == [t != 80 * MS for t in STAMPS]
    assert_same_frames(regular, list(Interpolator(mode=mode, auto_align=False).run(items)))
    assert stream.sync_requests.missed == 0


def test_stamps_out_of_reach_are_counted_and_hold_nothing_up():
    frames, _, stream = synced(simulated(24), 0, [-5, 43 * MS, 43 * MS, 50 * MS])
    assert ([frame.t for frame in frames], stream.sync_requests.missed) == ([43 * MS, 50 * MS], 1)
    frames, _, stream = synced(simulated(24), 700 * MS, STAMPS[:3])
    assert (frames, stream.sync_requests.missed) == ([], 3)
    assert stream.sync_requests.missed_by == -720 * MS


def test_nothing_is_made_up_across_a_gap():
    first, second = frames_of(simulated(2))
    items = [first, second, Frame(5000 * MS, first.image), Frame(5040 * MS, second.image)]
    frames, _, stream = synced(items, -9000 * MS, [20 * MS, 2000 * MS, 5020 * MS])
    assert ([frame.t // MS for frame in frames], stream.sync_requests.missed) == ([20, 5020], 1)


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize("history", [0, 0.5])
def test_only_the_history_is_kept(mode, history):
    stream, picture = Interpolator(history=history, factor=1, mode=mode), np.zeros((8, 8), np.uint8)
    for index in range(300):
        stream.sync(10**15 + index)
        stream.push(Frame(index * 40 * MS, picture))
        stream.synced()
        assert len(stream.ordering.keyframes) <= history / 0.04 + 4
