"""`realtime` on the CPU, as Numba kernels on the processor's vector registers.

ONNX Runtime spends two thirds of a frame on warps and on hundreds of small passes over the picture, and multiplies
twice as often as Winograd's convolution does. `networks.realtime` stays the definition; a test holds the two together.
"""
