from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator
from evfi_ros.align.clock import Clock
from evfi_ros.align.triggers import Triggers
from evfi_ros.events.messages import EVENT_PACKET, EventDecoder
from evfi_ros.events.wire import WireWriter
from evfi_ros.items import TRIGGER
from evfi_ros.recordings.base import packets

from support.clips import MS, assert_same_frames, events_of, frames_of, simulated
from support.wire import evt3_words

HOST = 1_700_000_000 * 10**9
RENDERER = Interpolator(backend="onnxruntime").renderer


def stream(**settings):
    return Interpolator(RENDERER, auto_align=False, **settings)


@pytest.mark.parametrize("ppm", [200, -200])
def test_a_fitted_clock_holds_for_an_hour_of_drift_jitter_wraps_and_losses(ppm):
    rng, decoder, clock = np.random.default_rng(0), EventDecoder(EVENT_PACKET), Clock("auto", Triggers(None, "both"))
    sensor = np.arange(7000, 3_607_000, 40) * MS
    host = HOST + np.rint(sensor * (1 + ppm / 1e6)).astype(np.int64)
    stamps = host + rng.integers(4 * MS, size=len(host))
    words = evt3_words(Events(sensor, 0 * sensor, 0 * sensor, 0 * sensor)).reshape(-1, 4)
    # One packet in fifty is lost, and every five minutes a stretch that is longer than a wrap.
    kept = (rng.random(len(host)) > 0.02) & (sensor % (300 * 10**9) < 280 * 10**9)
    errors, in_a_row = [], 0
    for seq in np.flatnonzero(kept).tolist():
        wire = WireWriter(int(stamps[seq]), "").number("I", 480).number("I", 640).number("Q", seq).number("Q", 0)
        clock.observe(decoder.decode(wire.text("evt3").number("B", 0).ending_with(words[seq])))
        clock.recognise(int(host[seq]), same_grid=True)
        in_a_row = in_a_row + 1 if seq and kept[seq - 30 : seq].any() else 0
        if seq % 10 == 0 and in_a_row > 25:
            errors.append(clock.place(int(host[seq])) - sensor[seq])
    assert clock.kind == "fitted"
    assert len(errors) > 7500
    assert np.abs(errors).max() < MS


@pytest.mark.parametrize("header_late", [3 * MS, 4000 * MS])
def test_a_shared_clock_is_recognised_whatever_the_headers_say(header_late):
    items = [replace(x, stamp=int(x.t[0]) + header_late) if isinstance(x, Events) else x for x in simulated()]
    running = stream()
    assert_same_frames(list(running.run(items)), list(stream().run(simulated())))
    assert running.ordering.clock.kind == "shared"


def triggered(*, active=1, lost_frames=(), lost_pulses=(), period=40 * MS):
    """Frames that are stamped 12 to 18 ms after the middle of a strobe pulse, which the event sensor records."""
    rng, clip = np.random.default_rng(0), simulated(24)
    centres = [t for index, t in enumerate(range(0, 24 * 40 * MS, period)) if index not in lost_pulses]
    edges = np.array([(t + side * MS, active ^ (side > 0), 6) for t in centres for side in (-1, 1)], TRIGGER)
    arrivals = [
        (HOST + f.t + rng.integers(12 * MS, 18 * MS), f) for i, f in enumerate(frames_of(clip)) if i not in lost_frames
    ]
    items = [(t, replace(frame, t=t)) for t, frame in arrivals]
    for part in packets(events_of(clip), 4 * MS):
        due, edges = edges[edges["t"] <= part.t[-1]], edges[edges["t"] > part.t[-1]]
        items.append(
            (HOST + part.t[-1], replace(part, triggers=due, stamp=HOST + int(part.t[0] + rng.integers(2 * MS))))
        )
    return [item for _, item in sorted(items, key=lambda pair: pair[0])], {int(t): frame.t for t, frame in arrivals}


def placed(items, **settings):
    running, times = stream(factor=2, **settings), {}
    for item in items:
        running.push(item)
        times |= {
            keyframe.t: keyframe.sensor_t for keyframe in running.ordering.keyframes if keyframe.sensor_t is not None
        }
    return running, times


@pytest.mark.parametrize("active", [1, 0])
def test_triggers_place_frames_exactly_despite_losses(active):
    items, truth = triggered(active=active, lost_frames={9, 15, 16}, lost_pulses={6, 12, 13})
    running, times = placed(items)
    errors = {truth[t] // (40 * MS): abs(sensor_t - truth[t]) for t, sensor_t in times.items()}
    assert running.ordering.clock.kind == "trigger"
    assert len(errors) >= 19
    assert all(error < 6 * MS if index in (6, 12, 13) else error == 0 for index, error in errors.items() if index > 1)


@pytest.mark.parametrize(
    ("settings", "kind", "shift"),
    [
        ({"trigger_edge": "rising"}, "trigger", -1),
        ({"trigger_channel": 2}, "fitted", 15),
        ({"clock": "fitted", "frame_stamp": "end", "exposure": 0.03}, "fitted", 0),
    ],
)
def test_the_user_can_override_the_choice(settings, kind, shift):
    items, truth = triggered()
    running, times = placed(items, **settings)
    assert running.ordering.clock.kind == kind
    assert np.median([sensor_t - truth[t] for t, sensor_t in times.items()]) / MS == pytest.approx(
        shift, abs=1.5 * (kind == "fitted")
    )


@pytest.mark.parametrize("delay", [0, 3 * MS, 12 * MS, 33 * MS])
def test_a_stamp_within_its_own_pulse_takes_that_and_one_early_in_the_next_does_not(delay):
    triggers, middles = Triggers(None, "both"), range(100 * MS, 500 * MS, 40 * MS)
    triggers.observe(np.array([(t + side * 10 * MS, side < 0, 0) for t in middles for side in (-1, 1)], TRIGGER))
    assert [triggers.match(t + delay, forced=False) for t in middles][2:] == list(middles[2:])


def test_triggers_at_another_rate_are_not_frames():
    assert placed(triggered(period=5 * MS)[0])[0].ordering.clock.kind == "fitted"


def test_a_restart_of_the_event_driver_is_followed():
    clip = simulated(24)

    def on_own_clock(item):
        if isinstance(item, Frame):
            return [replace(item, t=HOST + item.t)]
        origin = 9000 * MS if item.t[0] < 400 * MS else 2000 * MS
        return [replace(part, t=part.t + origin, stamp=HOST + int(part.t[0])) for part in packets(item, 4 * MS)]

    got = [
        replace(frame, t=frame.t - HOST) for frame in stream().run(part for item in clip for part in on_own_clock(item))
    ]
    assert_same_frames(got[48:], list(stream().run(clip))[48:])


@pytest.mark.parametrize(
    ("frame_time", "stamp", "cause"),
    [
        (lambda t: 2 * t, None, "2.00 times the speed of event times: libcaer_driver"),
        (lambda t: HOST + t // 2, lambda t: HOST + t // 2, "a RAW file must be played at real speed"),
        (lambda t: t + 30_000 * MS, None, "set time_offset to about +30.0"),
    ],
)
def test_clocks_that_cannot_be_lined_up_are_named(frame_time, stamp, cause):
    running = stream(factor=1)
    for t in range(0, 6000 * MS, 40 * MS):
        running.push(Events([t], [0], [0], [1], stamp=stamp and stamp(t)))
        running.push(Frame(frame_time(t), simulated()[0].image))
    assert cause in running.judge.clock_watch.problem
