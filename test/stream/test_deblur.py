"""`deblur`, and rolling shutters without it, in a stream with default settings."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from evfi_ros import Events, EvfiError, Frame, Interpolator
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.items import TRIGGER
from evfi_ros.recordings.base import merged
from evfi_ros.shipped import MODELS
from evfi_ros.stream.synthesizer import Budget

from support.clips import MS, assert_same_frames, blurring_rig, events_of, frames_of
from support.scenes import film, shake

BLUR, ROLLING = (0.02, 0.0), (0.001, 0.025)


@cache
def filmed(shutter, *, colour=False):
    rig = blurring_rig(*shutter)
    return rig, list(rig.record(25, 13, colour=colour))[:-1]


def with_exposure(items, exposure):
    return [replace(item, exposure=exposure) if isinstance(item, Frame) else item for item in items]


def scores(rig, frames, *, sharp=True, since=120 * MS, rows=slice(None)):
    """Return the mean PSNR of the keyframes and of the made frames."""
    both = [], []
    for frame in (frame for frame in frames if since <= frame.t <= 440 * MS):
        truth = rig.frame(frame.t, colour=frame.image.ndim == 3, sharp=sharp)
        both[frame.synthesized].append(psnr(frame.image, replace(truth, image=truth.image[rows])))
    return np.array([np.mean(each) for each in both if each])


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize(("shutter", "colour"), [(BLUR, False), (ROLLING, False), ((0.015, -0.02), True)])
def test_every_frame_shows_one_instant(mode, shutter, colour):
    rig, items = filmed(shutter, colour=colour)
    plain, restored = (list(Interpolator(mode=mode, deblur=deblur).run(items)) for deblur in (False, True))
    assert [frame.t for frame in restored if not frame.synthesized] == [frame.t for frame in frames_of(items)]
    assert (scores(rig, restored) > scores(rig, plain) + 3).all()


def test_a_measured_exposure_is_nearly_as_good_as_a_given_one():
    rig, items = filmed(BLUR)
    told = scores(rig, Interpolator(deblur=True).run(with_exposure(items, 20 * MS)))
    assert (scores(rig, Interpolator(deblur=True).run(items)) > told - 1).all()


def test_to_interpolate_the_first_keyframes_are_restored_too():
    rig, items = filmed(BLUR)
    second = list(Interpolator(deblur=True, factor=1).run(items))[1]
    truth = rig.frame(second.t, sharp=True)
    assert psnr(second.image, truth) > psnr(frames_of(items)[1].image, truth) + 2


def test_a_frames_own_exposure_comes_before_the_setting_and_that_before_the_measurement():
    def exposure(items, **settings):
        stream = Interpolator(**settings)
        list(stream.run(items))
        return stream.shutter.figures()["exposure"]

    items = filmed(BLUR)[1]
    assert exposure(with_exposure(items, 7 * MS), exposure=0.009) == 0.007
    assert exposure(items, exposure=0.009) == 0.009
    assert exposure(items) == pytest.approx(0.02, abs=0.004)


@pytest.mark.parametrize(("pulse", "is_believed"), [(19 * MS, True), (MS // 10, False)])
def test_a_triggers_pulse_gives_the_exposure_unless_the_frames_show_another(pulse, is_believed):
    items = filmed(BLUR)[1]
    edges = [(frame.t + side * pulse // 2, side < 0, 0) for frame in frames_of(items) for side in (-1, 1)]
    events = replace(events_of(items), triggers=np.array(edges, TRIGGER))
    # A camera's driver stamps a frame when it has been read out.
    frames = [replace(frame, t=frame.t + 12 * MS) for frame in frames_of(items)]
    stream = Interpolator(deblur=True, factor=1, clock="trigger")
    list(stream.run([events, *frames]))
    assert stream.shutter.figures()["exposure"] == pytest.approx(0.019, abs=1e-9 if is_believed else 0.005)


def test_an_exposure_that_changes_is_followed():
    long, short = (list(blurring_rig(exposure, 0).record(25, 26)) for exposure in (0.032, 0.01))
    stream = Interpolator(deblur=True, factor=1)
    for item in long[:20]:
        stream.push(item)
    assert stream.shutter.figures()["exposure"] > 0.027
    for item in short[20:]:
        stream.push(item)
    assert stream.shutter.figures()["exposure"] < 0.016


@pytest.mark.parametrize("fault", ["none", "noise", "sharp"])
def test_keyframes_stay_as_they_are_where_events_cannot_help(fault):
    items, rng = filmed(BLUR)[1], np.random.default_rng(0)
    frames, events = frames_of(with_exposure(items, MS if fault == "sharp" else 20 * MS)), events_of(items)
    noise = Events(events.t, *(rng.integers(top, size=len(events)) for top in (*frames[0].size, 2)))
    events = {"none": Events.none(), "noise": noise, "sharp": events}[fault]
    assert_same_frames(list(Interpolator(deblur=True, factor=1).run(merged(iter(frames), iter([events])))), frames)


def test_a_lamps_flicker_is_not_put_into_the_keyframes():
    items = with_exposure(film(shake, 0.4, lamp=0.25), 10 * MS)
    assert_same_frames(list(Interpolator(deblur=True, factor=1).run(items)), frames_of(items))


def test_it_changes_while_the_stream_runs():
    (rig, items), stream, frames = filmed(BLUR), Interpolator(), []
    for item in items:
        if isinstance(item, Frame) and item.t in (120 * MS, 440 * MS):
            stream.update(deblur=item.t == 120 * MS)
        frames += stream.push(item)
    frames += stream.flush()
    assert [frame.t for frame in frames] == list(range(0, 441 * MS, 10 * MS))
    camera = {frame.t: frame for frame in frames_of(items)}
    is_changed = [not np.array_equal(x.image, camera[x.t].image) for x in frames if not x.synthesized]
    assert is_changed[:3] + is_changed[7:] == [False] * 3 + [True] * 4 + [False]
    assert scores(rig, frames[:41], since=280 * MS)[0] > scores(rig, list(camera.values())[:11], since=280 * MS)[0] + 3


def test_it_goes_on_after_a_start_with_no_time_to_measure():
    items, stream = filmed(BLUR)[1], Interpolator(deblur=True)
    stream.budget = Budget(effort=0)
    for item in items[:8]:
        stream.push(item)
    stream.budget = Budget()
    assert [frame for item in items[8:] for frame in stream.push(item)][-1].t >= 400 * MS


def test_a_prediction_stream_gives_a_keyframe_as_soon_as_its_exposures_events_are_in():
    items, stream = with_exposure(filmed(BLUR)[1], 20 * MS), Interpolator(mode="predict", factor=1, deblur=True)
    events, frames = events_of(items), frames_of(items)
    for frame in frames[1:]:
        assert stream.push(events.between(frame.t - 26 * MS, frame.t + 8 * MS)) + stream.push(frame) == []
        assert [each.t for each in stream.push(events.between(frame.t + 8 * MS, frame.t + 14 * MS))] == [frame.t]


@pytest.mark.parametrize("settings", [{"deblur": True}, {}])
def test_it_does_not_matter_which_topic_is_ahead(settings):
    items = filmed(ROLLING)[1]
    frames, events = frames_of(items), [item for item in items if isinstance(item, Events)]
    wanted = list(Interpolator(**settings).run(items))
    for order in (frames + events, events + frames):
        assert_same_frames(list(Interpolator(**settings).run(order)), wanted)


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_without_it_made_frames_have_the_cameras_own_skew(mode):
    rig, items = filmed(ROLLING)
    measured, ignored = (
        scores(rig, Interpolator(mode=mode, **settings).run(items), sharp=False, since=200 * MS)[1]
        for settings in ({}, {"readout": 0})
    )
    assert measured > ignored + 3


def test_a_crop_is_restored_to_the_instant_of_the_whole_frames_stamp():
    rig, items = filmed(ROLLING)
    frames = Interpolator(deblur=True, factor=1, readout=0.025, crop="0,0,160,48").run(items)
    whole = [replace(x, image=x.image[:48]) for x in Interpolator(deblur=True, factor=1, readout=0.025).run(items)]
    assert scores(rig, frames, rows=slice(48)) > scores(rig, whole, rows=slice(48)) - 1


def test_the_expected_error_is_honest_and_grows_where_events_are_missing():
    rig, items = filmed(BLUR)
    items, events = with_exposure(items, 20 * MS), events_of(items)
    halved = merged(iter(frames_of(items)), iter([events[(events.t < 200 * MS) | (events.x < 80)]]))
    whole, spoiled = (list(Interpolator(deblur=True, confidence=True).run(x))[24:44] for x in (items, halved))
    for kind in (False, True):
        frames = [frame for frame in whole if frame.synthesized == kind]
        error = np.mean([np.abs(x.image - rig.frame(x.t, sharp=True).image.astype(float)) for x in frames])
        assert 0.5 < np.mean([frame.confidence for frame in frames]) / error < 2
    with_events, without = (np.mean([x.confidence[:, 100:] for x in each[::4]]) for each in (whole, spoiled))
    assert without > 1.2 * with_events


@pytest.mark.parametrize(("shutter", "words"), [(BLUR, "blurred"), (ROLLING, "skewed"), ((0.001, 0.0), None)])
def test_the_stream_says_when_it_would_help(shutter, words):
    stream = Interpolator()
    list(stream.run(filmed(shutter)[1]))
    assert words in stream.shutter.advice() if words else stream.shutter.advice() is None


@pytest.mark.parametrize(("size", "kind"), [((1, 1), np.uint8), ((9, 70), np.uint16), ((701, 403), np.uint8)])
def test_it_takes_any_size_and_depth(size, kind):
    items = list(blurring_rig(*BLUR, size=size).record(25, 4))
    items = [replace(x, image=x.image.astype(kind), white=0) if isinstance(x, Frame) else x for x in items]
    frames = list(Interpolator(deblur=True, factor=2, confidence=True).run(items))
    assert [(x.size, x.image.dtype, x.confidence.shape[::-1]) for x in frames] == [(size, kind, size)] * 7


def test_its_weights_are_no_model():
    with pytest.raises(EvfiError, match="only restores"):
        Interpolator(weights=MODELS / "deblur.safetensors")
