"""`realtime` on the CPU: its convolutions in ONNX Runtime, and what lies between them as a few Numba kernels.

ONNX Runtime spends two thirds of a frame on warps and on hundreds of small passes over the picture. The kernels
restate those parts of `networks.realtime`, which stays the definition; a test holds the two together.
"""
