"""Far more than the machine can hold, through DDS: pytest -s test/ros/overload.py.

The load is 800x600 colour at 30 Hz and factor 16, with OVERLOAD_EVENTS million events a second.
"""

import os
import struct
import time

import numpy as np
import pytest
from sensor_msgs.msg import Image

from evfi_ros import Events, Frame
from evfi_ros.recordings.image_messages import ImageStyle, encode_image

from support.clips import simulated
from support.wire import evt3_words, packet

SIZE, SECONDS = (800, 600), 20
SPAN = 4_096_000  # Of a packet: one step of EVT3's high time, so that only that word differs between packets.


def ages_on(peer, topic):
    ages = []

    def take(data):
        seconds, nanoseconds = struct.unpack_from("<iI", data, 4)
        ages.append(time.time() - seconds - nanoseconds / 1e9)

    peer.node.create_subscription(Image, topic, take, 100, raw=True)
    return ages


@pytest.mark.parametrize(("mode", "share", "limit"), [("predict", 95, 0.05), ("interpolate", 100, 0.5)])
def test_the_output_stays_fresh(peer, mode, share, limit):
    ours, cameras = ages_on(peer, "interpolated/image_raw"), ages_on(peer, "image_raw")
    peer.run("evfi_node", mode=mode, factor=16)
    peer.camera()
    rng, picture = np.random.default_rng(0), simulated(1, SIZE, colour=True)[0].image
    count = round(float(os.environ.get("OVERLOAD_EVENTS", 20)) * SPAN / 1000)
    places = (rng.integers(top, size=count) for top in (*SIZE, 2))
    words = evt3_words(Events(np.sort(rng.integers(SPAN, size=count)), *places))
    high_times, start, frames = np.flatnonzero(words >> 12 == 8), time.time_ns(), 0
    for seq in range(SECONDS * 10**9 // SPAN):
        time.sleep(max(start + (seq + 1) * SPAN - time.time_ns(), 0) / 1e9)
        words[high_times] = 0x8000 | seq % 4096
        peer.events.publish(packet(words, seq=seq, stamp=start + seq * SPAN, size=SIZE))
        if time.time_ns() > start + frames * 10**9 / 30:
            peer.images.publish(encode_image(Frame(time.time_ns(), picture), ImageStyle()))
            frames += 1
    print("\n", mode, *peer.report())
    for name, ages in (("camera", cameras), ("node", ours)):
        print(name, len(ages), "frames; ms old at 50, 95 and 100%:", np.percentile(ages, (50, 95, 100)).round(3) * 1000)
    assert np.percentile(ours, share) < limit
