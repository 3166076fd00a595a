"""Scenes that suggest a wrong alignment, and a rig that is bumped."""

from dataclasses import replace

import numpy as np
import pytest

from evfi_ros import Events, Interpolator
from evfi_ros.align.calibration_files import to_text
from evfi_ros.align.geometry import Calibration, View, pixel_centres, transform
from evfi_ros.recordings.base import merged

from support.clips import MS, events_of, frames_of
from support.scenes import SIZE, fan, film, psnr_by_second, shake, stripes, then_shake, vibration

RENDERERS = {mode: Interpolator(mode=mode).renderer for mode in ("interpolate", "predict")}
ALIGNED = {
    "vibration of 5 Hz": (then_shake(vibration(5), 1), {}),
    "vibration of 30 Hz": (then_shake(vibration(30), 1), {}),
    "vibration of 60 Hz": (then_shake(vibration(60), 1), {}),
    "stripes": (then_shake(stripes, 1), {}),
    "a fan": (then_shake(fan, 1), {}),
    "flicker": (shake, {"lamp": 0.25}),
    "overexposure": (shake, {"gain": 3}),
}


def scores(items, scene, mode, gain=1, **settings):
    stream = Interpolator(RENDERERS[mode], factor=2, **settings)
    return psnr_by_second(stream.run(items), scene, gain), stream


@pytest.mark.parametrize("mode", RENDERERS)
@pytest.mark.parametrize("name", ALIGNED)
def test_no_second_of_an_aligned_clip_gets_worse(name, mode):
    scene, camera = ALIGNED[name]
    items, gain = film(scene, 1.6, **camera), camera.get("gain", 1)
    (on, stream), (off, _) = (scores(items, scene, mode, gain, auto_align=align) for align in (True, False))
    assert (on - off).min() > -0.5
    assert stream.alignment.calibration is stream.alignment.given


def test_stripes_register_nothing_and_the_scene_after_them_does(tmp_path):
    scene, size = then_shake(stripes, 0.6), (120, 90)
    items = [replace(x, size=size) if isinstance(x, Events) else x for x in film(scene, 2, event_size=size)]
    assert scores(items[:31], scene, "predict")[1].alignment.calibration is None
    (tmp_path / "true.yaml").write_text(to_text(Calibration(View.of(size, size=SIZE).matrix)))
    found, true = (
        scores(items, scene, "predict", **given)[0] for given in ({}, {"calibration": tmp_path / "true.yaml"})
    )
    assert found[-1] > true[-1] - 1


def bumped(items, start, end):
    events = events_of(items)
    x = events.x + 10 * ((events.t >= start) & (events.t < end))
    return list(merged(iter(frames_of(items)), iter([replace(events, x=x)[x < SIZE[0]]])))


@pytest.mark.parametrize("from_file", [False, True])
def test_a_bumped_rig_is_found_again_and_the_change_is_taken_back_with_the_bump(tmp_path, from_file):
    (tmp_path / "rig.yaml").write_text(to_text(Calibration(np.eye(3))))
    items = bumped(film(shake, 3.2), 1400 * MS, 2600 * MS)
    stream = Interpolator(RENDERERS["interpolate"], factor=2, calibration=tmp_path / "rig.yaml" if from_file else None)
    points = pixel_centres((2, 2)) * 40 + 20
    for item in items:
        stream.push(item)
        if item is frames_of(items)[65]:
            np.testing.assert_allclose(
                transform(stream.alignment.calibration.homography, points), points - (10, 0), atol=0.5
            )
    assert stream.alignment.calibration is stream.alignment.given


def test_a_lag_that_ends_is_taken_back():
    items, stream, lags = film(shake, 3.2), Interpolator(RENDERERS["interpolate"], factor=2), []
    events = events_of(items)
    late = replace(events, t=events.t + 30 * MS * (events.t < 1500 * MS))
    for item in merged(iter(frames_of(items)), iter([late])):
        stream.push(item)
        lags.append(stream.alignment.lag / MS)
    assert 28 < lags[60] < 38
    assert 0 <= lags[-40] < 8
