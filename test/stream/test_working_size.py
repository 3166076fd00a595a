"""The network's work is done once for an interval, at a size of its own."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import EvfiError, Frame, Interpolator
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.simulation.showcase import showcase

from support.clips import MS, assert_same_frames, frames_of, simulated


@pytest.mark.parametrize(
    ("size", "settings", "wanted"),
    [
        ((346, 260), {}, (346, 260)),
        ((640, 480), {}, (320, 240)),
        ((1280, 720), {}, (426, 240)),
        ((1280, 720), {"working_size": "640x360"}, (640, 360)),
        ((1280, 720), {"working_size": "4000x4000"}, (1280, 720)),
        ((500, 2), {"working_size": "1x1"}, (250, 1)),
    ],
)
def test_the_working_size(size, settings, wanted):
    stream = Interpolator(**settings)
    stream.push(Frame(0, np.zeros(size[::-1], np.uint8)))
    assert stream.working_size == wanted


def test_a_working_size_that_is_no_size_is_refused():
    with pytest.raises(EvfiError, match="0x240"):
        Interpolator(working_size="0x240")


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_a_reduced_network_still_gives_the_full_picture(mode):
    size = (323, 241)
    made = Interpolator(mode=mode, working_size="161x120", confidence=True).run(simulated(4, size, colour=True))
    frame, held = [x for x in made if x.t == 100 * MS].pop(), frames_of(simulated(4, size, colour=True))[2]
    truth = showcase(size).frame(frame.t, colour=True)
    assert frame.confidence.shape == size[::-1]
    assert psnr(frame.image, truth) > psnr(held.image, truth) + 6


def counting(stream):
    engine, stages = stream.renderer.engines.build(simulated()[0]), Counter()
    share, run = engine.share, engine.run
    engine.share = lambda feed: stages.update(["share"]) or share(feed)
    engine.run = lambda stage, *rest: stages.update([stage]) or run(stage, *rest)
    return stages


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_synced_frames_cost_only_a_render_and_change_no_other(mode):
    plain, syncing = (Interpolator(mode=mode, history=0.5, auto_align=False) for _ in range(2))
    without, with_sync, frames = counting(plain), counting(syncing), []
    for item in simulated(6):
        frames += syncing.push(item)
        if isinstance(item, Frame) and item.t == 200 * MS:
            for t in (93, 97, 135):
                syncing.sync(t * MS)
            assert len(syncing.synced()) == 3
    assert_same_frames(frames + syncing.flush(), list(plain.run(simulated(6))))
    assert with_sync - without == {"draw": 3}


def test_a_higher_factor_adds_only_renders():
    few, many = (Interpolator(factor=factor) for factor in (8, 32))
    counts = counting(few), counting(many)
    coarse, fine = list(few.run(simulated())), list(many.run(simulated()))
    assert_same_frames(fine[::4], coarse)
    assert counts[1] - counts[0] == {"draw": 4 * 24}


def test_events_that_come_late_reach_the_next_prediction():
    *past, events, _ = simulated(4)
    late, prompt = (Interpolator(mode="predict", auto_align=False) for _ in range(2))
    for stream in (late, prompt):
        for item in past:
            stream.push(item)
    late.advance(91 * MS)
    assert_same_frames(late.push(events)[:2], prompt.push(events)[1:3])


def test_a_still_colour_scene_stays_exactly_as_it_is():
    frame = simulated(size=(200, 150), colour=True)[0]
    still = [replace(frame, t=t * 40 * MS) for t in range(3)]
    for made in Interpolator(working_size="70x50").run(still):
        np.testing.assert_array_equal(made.image, frame.image)
