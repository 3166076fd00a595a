"""Scores on a robot's cameras as another simulator films them. The weights were not trained on it."""

import runpy
from functools import cache

import pytest

pytest.importorskip("skimage")


@cache
def rig(shared, case):
    return runpy.run_path(str(shared / "tools/robot_rig.py"))["CASES"][case]


def test_blur_is_taken_out_whether_or_not_the_exposure_is_known(shared):
    told, untold = (rig(shared, "blur").score(without, deblur=True) for without in ([], ["exposure"]))
    assert told["keys"]["psnr"] > 30.5
    assert told["between"]["tags"] >= 0.98
    assert all(untold[where]["psnr"] > told[where]["psnr"] - 0.5 for where in told)


def test_a_rolling_shutter_is_measured_and_taken_out(shared):
    assert rig(shared, "rolling").score(deblur=True)["between"]["psnr"] > 29
