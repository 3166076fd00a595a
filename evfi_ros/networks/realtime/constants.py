"""Figures that the network and its fused CPU engine share. This file needs no torch."""

BINS = 8
SUMMARY = 32  # Channels that describe a whole interval.
HIDDEN = 64  # Of each perceptron.
DARK = 0.25  # Added before the logarithm, as a share of the mean brightness.
DAMPING = 4e-4  # Keeps flat, noisy areas from moving; pictures have a mean near 1.
USUAL_CONTRAST = 0.2
PRIOR_WEIGHT = 0.25  # A few events' worth: it only decides when there are next to none.

# For each motion step: scale, stride, width, depth.
SHARED_STEPS = ((16, 1, 48, 2), (8, 2, 64, 3), (4, 2, 48, 3))
FRAME_STEPS = ((8, 2, 48, 3), (4, 2, 32, 3), (2, 2, 16, 3))
