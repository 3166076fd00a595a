"""What `deblur` is worth to a tag detector."""

import cv2
import pytest

from evfi_ros import Interpolator
from evfi_ros.evaluation.deblurring import score_camera


@pytest.mark.skipif(not hasattr(getattr(cv2, "aruco", None), "ArucoDetector"), reason="needs OpenCV 4.7")
def test_tags_that_blur_hides_are_found_again():
    scores = score_camera("blur", Interpolator)
    assert scores["camera"]["keyframes_tags"] < 0.5
    assert min(scores["deblur"]["keyframes_tags"], scores["deblur"]["between_tags"]) >= 0.95
    assert scores["deblur"]["keyframes_psnr"] > scores["integral"]["keyframes_psnr"] + 0.5
