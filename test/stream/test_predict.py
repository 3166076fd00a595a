from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator, read
from evfi_ros.recordings.base import merged, packets

from support.clips import MS, assert_same_frames, events_of, frames_of, moved, rebuilt_psnr, simulated


def test_changing_the_future_changes_no_predicted_pixel(shared):
    items = list(read(shared / "recordings/emlb_demo01.npz"))
    frames, events = frames_of(items), events_of(items)

    def run(frames, events, late):
        order = merged((replace(frame, t=frame.t + late) for frame in frames), iter([events]))
        return list(
            Interpolator(mode="predict").run(replace(x, t=x.t - late) if isinstance(x, Frame) else x for x in order)
        )

    rng = np.random.default_rng(0)
    for now in (frames[3].t + 11 * MS, frames[10].t + 31 * MS):
        future = events.t >= now + 9 * MS  # This sensor's events come up to that late, and are waited for.
        other_events = replace(events, x=np.where(future, rng.permutation(events.x), events.x), p=events.p ^ future)
        other_frames = [replace(frame, image=255 - frame.image) if frame.t > now else frame for frame in frames]
        for keyframes_late in (0, 30 * MS):
            original = run(frames, events, keyframes_late)
            changed = run(other_frames, other_events, keyframes_late)
            past, same_past = ([frame for frame in made if frame.t <= now] for made in (original, changed))
            assert_same_frames(same_past, past)
            assert not np.array_equal(changed[len(past) + 1].image, original[len(past) + 1].image)


@pytest.mark.parametrize("settings", [{"factor": 4}, {"rate": 100}])
def test_late_keyframes_correct_the_state_and_keep_the_rate_steady(settings):
    items, stream, out = simulated(8), Interpolator(mode="predict", **settings), []
    keyframes = frames_of(items)
    for packet in packets(events_of(items), MS):
        lag, made = stream.alignment.lag, stream.push(packet)
        lag = max(lag, stream.alignment.lag)  # The sensor's own delay, which is waited for.
        while keyframes and keyframes[0].t + 25 * MS < packet.t[-1]:
            made += stream.push(keyframes.pop(0))
        out += [(frame, packet.t[-1] - lag - frame.t) for frame in made]
    steady = [(frame.t, delay) for frame, delay in out if frame.t >= 70 * MS]
    assert [t for t, _ in steady] == list(range(70 * MS, 280 * MS, 10 * MS))
    assert max(delay for _, delay in steady) < 2 * MS
    newest, truth = out[-4][0], frames_of(items)[6]
    assert newest.t == truth.t
    assert (
        np.abs(newest.image - truth.image.astype(float)).mean()
        < 0.6 * np.abs(frames_of(items)[5].image - truth.image.astype(float)).mean()
    )


def test_late_events_are_waited_for_so_that_the_picture_is_not_old():
    items = simulated(16, (160, 120))
    prompt, late = (
        np.mean(rebuilt_psnr(moved(items, np.eye(3), (160, 120), lag=lag), mode="predict")[3:]) for lag in (0, 8 * MS)
    )
    assert late > prompt - 1


def test_predictions_stop_when_keyframes_do():
    stream = Interpolator(mode="predict", rate=10)
    stream.push(Frame(0, simulated()[0].image))
    events = Events(np.arange(0, 3000 * MS, 50 * MS), *np.zeros((3, 60), int))
    assert [frame.t // MS for frame in stream.push(events)] == list(range(100, 1001, 100))


def live(rate, keyframes_late, seconds=4):
    """Return the output for a 25 Hz camera with jitter, whose frames come that long after the events of their time."""
    stamps = np.arange(25 * seconds + 1) * 40 * MS + np.random.default_rng(0).integers(-MS, MS, 25 * seconds + 1)
    picture, stream = np.zeros((8, 8), np.uint8), Interpolator(mode="predict", rate=rate)
    items = [(t + keyframes_late, Frame(t, picture)) for t in stamps]
    items += [(t, Events([t], [0], [0], [1])) for t in range(0, stamps[-1], MS)]
    return stamps, list(stream.run(item for _, item in sorted(items, key=lambda pair: pair[0])))


@pytest.mark.parametrize("keyframes_late", [0, 4 * MS, 27 * MS])
@pytest.mark.parametrize("rate", [30, 44, 60, 100])
def test_the_rate_is_met_and_stamps_stay_a_quarter_of_a_step_apart(rate, keyframes_late):
    stamps, frames = live(rate, keyframes_late)
    assert len(frames) / 4 == pytest.approx(rate, abs=1)
    assert np.diff([frame.t for frame in frames]).min() >= 0.25 * 10**9 / rate
    if not keyframes_late:
        assert [frame.t for frame in frames if not frame.synthesized] == stamps.tolist()
