"""Numba kernels for the pixel operators in `networks/realtime/operators.py`, which defines what each one does."""
