import numpy as np
import pytest

from evfi_ros import Frame
from evfi_ros.evaluation.metrics import psnr, ssim

from support.clips import frames_of, simulated


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_they_agree_with_scikit_image(colour, gain):
    metrics = pytest.importorskip("skimage.metrics")
    a, b = (frame.image.astype(gain.dtype) * gain for frame in frames_of(simulated(2, colour=colour)))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2 if colour else None}
    assert ssim(a, Frame(0, b)) == pytest.approx(metrics.structural_similarity(a, b, **options), abs=1e-7)
    assert psnr(a, Frame(0, b)) == pytest.approx(metrics.peak_signal_noise_ratio(a, b))
