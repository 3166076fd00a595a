"""Four frames for each one of a recording: python more_frames.py RECORDING."""

import sys

import evfi_ros

stream = evfi_ros.Interpolator(factor=4, confidence=True)
for frame in stream.run(evfi_ros.read(sys.argv[1])):
    origin = "made" if frame.synthesized else "camera"
    print(f"{frame.t / 1e9:.4f} s  {origin:6}  {frame.image.shape}  expected error {frame.confidence.mean():.2f}")
