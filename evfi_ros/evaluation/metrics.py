"""PSNR and SSIM of integer pictures, over all colours."""

from __future__ import annotations

import cv2
import numpy as np

from evfi_ros.items import Array, Frame

_RADIUS, _SIGMA = 5, 1.5


def psnr(image: Array, truth: Frame) -> float:
    error = cv2.norm(image, truth.image, cv2.NORM_L2SQR) / image.size * (255 / truth.white) ** 2
    return float(10 * np.log10(255**2 / max(error, 1e-6)))


def ssim(image: Array, truth: Frame) -> float:
    """Wang et al.'s SSIM, with an 11x11 Gaussian, over the pixels where that fits."""
    a, b = (picture / truth.white for picture in (image, truth.image))
    inner = np.s_[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS] if min(image.shape[:2]) > 2 * _RADIUS else np.s_[:, :]
    side = 2 * _RADIUS + 1
    mean_a, mean_b, squares, product = (
        cv2.GaussianBlur(x, (side, side), _SIGMA)[inner] for x in (a, b, a * a + b * b, a * b)
    )
    mean_product, mean_squares = mean_a * mean_b, mean_a**2 + mean_b**2
    brightness = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    return float(np.mean(brightness * (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)))
