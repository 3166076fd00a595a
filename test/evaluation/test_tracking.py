import json

import pytest

from evfi_ros import Interpolator
from evfi_ros.evaluation.tracking import score_scene

from support.clips import MS, save, simulated


def test_fast_motion_is_tracked_twice_as_long_and_known_three_times_as_well():
    streams = {mode: Interpolator(mode=mode, factor=1) for mode in ("interpolate", "predict")}
    scores = score_scene("fast shake", 10, streams, latency=4 * MS).report()
    survival, stale = (
        {name: x[figure] for name, x in scores.items()} for figure in ("survival_s", "controller_error_px")
    )
    assert survival["interpolate"] >= 2 * survival["slow"]
    assert survival["predict"] > max(survival["slow"], survival["flow"])
    assert stale["fast"] < stale["predict"] <= stale["slow"] / 3
    assert stale["interpolate"] > stale["slow"]
    assert scores["fast"]["error_px"] < 0.5


def test_a_real_clip_is_judged_by_its_own_frames(evfi, shared):
    report = json.loads(evfi("eval", "--task", "tracking", shared / "recordings/emlb_demo01.npz", "--json"))
    (scores,) = (sequence["scores"] for sequence in report["sequences"].values())
    assert list(scores) == ["slow", "flow", "interpolate", "predict", "fast"]
    assert scores["fast"]["error_px"] == pytest.approx(0)
    assert scores["interpolate"]["survival_s"] > scores["slow"]["survival_s"]


def test_a_clip_that_is_too_short_says_so(evfi, tmp_path):
    assert "takes 9 frames" in evfi("eval", "--task", "tracking", save(tmp_path / "a.npz", simulated(8)), fails=True)
    assert "tracks)" in evfi("eval", "--task", "tracking", "--skip", 1, tmp_path / "a.npz")
