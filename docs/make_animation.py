"""Makes the README's animation: evfi demo && python docs/make_animation.py evfi_demo.mp4."""

import sys
from itertools import islice
from pathlib import Path

from PIL import Image

from evfi_ros.recordings.video import read_video

first, *rest = (
    Image.fromarray(frame.image).resize((784, 214)) for frame in islice(read_video(Path(sys.argv[1])), 40, 88)
)
first.save(Path(__file__).with_name("demo.webp"), save_all=True, append_images=rest, duration=40, loop=0, quality=25)
