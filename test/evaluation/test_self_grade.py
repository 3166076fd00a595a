from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator, read
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.evaluation.self_grade import SelfGrade

from support.clips import MS, frames_of, simulated


def graded(items, **settings):
    stream = Interpolator(factor=1, **settings)
    grade = SelfGrade(stream)
    for item in items:
        stream.push(item)
        if isinstance(item, Frame):
            stream.advance(item.t)
        if work := grade.sample():
            work()
    return grade


def spoiled(items):
    rng = np.random.default_rng(0)
    return [replace(x, x=rng.permutation(x.x), y=rng.permutation(x.y)) if isinstance(x, Events) else x for x in items]


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_the_scores_are_those_of_a_prediction_and_of_a_hold(mode):
    items = simulated(3)
    *_, before, truth = frames_of(items)
    asked = Interpolator(factor=1, mode="predict", auto_align=False)
    asked.request(truth.t)
    *_, predicted = asked.run(item for item in items if item is not truth)
    values = graded(items, mode=mode, auto_align=False).values()
    assert values["psnr_db"] == pytest.approx(psnr(predicted.image, truth))
    assert values["hold_psnr_db"] == pytest.approx(psnr(before.image, truth))


@pytest.mark.parametrize("size", [(96, 64), (520, 300)])
def test_it_warns_of_useless_events_only(size):
    items = simulated(8, size)
    assert graded(items).problem is None
    assert "events are not helping" in graded(spoiled(items)).problem


@pytest.mark.parametrize("clip", ["davis346_aedat.npz", "emlb_demo01.npz"])
def test_real_events_help(shared, clip):
    items = list(read(shared / "recordings" / clip))
    grade = graded(items)
    assert grade.problem is None
    assert grade.values()["psnr_db"] > grade.values()["hold_psnr_db"] + 3
    assert "events are not helping" in graded(spoiled(items)).problem


def test_a_still_scene_gives_no_warning():
    rng, picture = np.random.default_rng(0), simulated()[0].image
    frames = [
        Frame(i * 40 * MS, (picture + rng.normal(0, 3, picture.shape)).clip(0, 255).astype("u1")) for i in range(40)
    ]
    grade = graded(frames)
    assert grade.values()["hold_psnr_db"] > 30
    assert grade.problem is None
