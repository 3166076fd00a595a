"""Figures that the network and its fused CPU engine share. This file needs no torch."""

BINS = 8
DARK = 0.25  # Added before the logarithm, as a share of the mean brightness.
DAMPING = 4e-4  # Keeps flat, noisy areas from moving; pictures have a mean near 1.
