"""Figures that the network, its inputs and its operators' kernels share. This file needs no torch."""

BINS = 8
SUMMARY = 32  # Channels that describe a whole interval.
CELL = 4  # Working pixels on a side of one cell of the field.
DARK = 0.25  # Added before the logarithm, as a share of the mean brightness.
DAMPING = 4e-4  # Keeps flat, noisy areas from moving; pictures have a mean near 1.
ALIKE = 0.02  # Squared difference below which events cannot tell two warped keyframes apart.
EVENT_NOISE = 0.2  # As a share of the brightness: about how far the event integral is off in any case.
MOTION_NOISE = 0.5  # Working pixels. A cell that differs by more from those around it is at an edge.
SHARES = (0.1, 0.9)  # The second keyframe's least and most, before `LEAN`: some of each averages out their noise.

# The field's channels: travel, bend, the mixing weights (see `operators.mix`), the log of the expected error, and
# how that grows with the time from the instant of the estimate.
BEND = 2
LEAN, TRUST, SIDE, SHIFT_X, SHIFT_Y, SMOOTHING, OFFSET, CHOICE, SHARPENING, OUTLIER_TRUST, DENOISING = range(4, 15)
LOG_ERROR, ERROR_GROWTH, FIELD = 15, 16, 17
