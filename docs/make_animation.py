"""Makes the README's animation: evfi demo && python docs/make_animation.py evfi_demo.mp4."""

import sys
from itertools import islice
from pathlib import Path

from PIL import Image

from evfi_ros.recordings.video import read_video

# From the height of the sway to that of the vibration.
first, *rest = (
    Image.fromarray(frame.image).resize((522, 429), Image.LANCZOS)
    for frame in islice(read_video(Path(sys.argv[1])), 48, 160, 2)
)
first.save(
    Path(__file__).with_name("demo.webp"), save_all=True, append_images=rest, duration=100, loop=0, quality=20, method=6
)
