"""A long run through DDS with injected faults: SOAK_MINUTES=30 pytest -s test/ros/soak.py."""

import os
import random
import time
from dataclasses import replace

import numpy as np
import psutil
from event_camera_msgs.msg import EventPacket
from sensor_msgs.msg import Image

from evfi_ros import Frame
from evfi_ros.recordings.base import packets

from support.clips import MS, simulated
from support.ros import image_message, until
from support.wire import evt3_words, packet

SIZE = (160, 120)
FAULTS = ["lose", "reorder", "garbage", "no events", "no frames", "driver restart", "loop", "resize", "pause", "burst"]


def test_no_crash_and_flat_memory(peer):
    stamps = []
    peer.node.create_subscription(
        Image, "interpolated/image_raw", lambda data: stamps.append(data[4:12]), 100, raw=True
    )
    node = peer.run("evfi_node")
    peer.camera()
    process, rng, clip = psutil.Process(node.pid), random.Random(0), simulated(101, SIZE)[1:]
    lap = [part for item in clip for part in ([item] if isinstance(item, Frame) else packets(item, 8 * MS))]
    host, sensor, seq, memory = 10**18, 0, 0, []
    for number in range(round(float(os.environ.get("SOAK_MINUTES", 30)) * 15)):
        # Every other lap of four seconds is clean, and at least its keyframes must come out.
        fault, started, before, held = (
            FAULTS[number // 2 % len(FAULTS)] if number % 2 else "",
            time.monotonic(),
            len(stamps),
            None,
        )
        host -= 60_000 * MS * (fault == "loop")
        sensor, seq = (0, 0) if fault in ("driver restart", "loop") else (sensor, seq)
        for item in lap:
            t = item.t if isinstance(item, Frame) else int(item.t[-1])
            time.sleep(max(started + t / 1e9 - time.monotonic(), 0))
            active = fault if t < 2000 * MS else ""
            if active == "pause" and t == 1000 * MS and isinstance(item, Frame):
                time.sleep(1.5)
                started += 1.5
            if isinstance(item, Frame):
                if active == "garbage":
                    peer.images.publish(Image(width=9, height=9, encoding="mono8"))
                if active != "no frames" and not (active == "lose" and rng.random() < 0.2):
                    peer.images.publish(image_message(host + t, item.image[: 60 if active == "resize" else None]))
                continue
            seq += 1
            events = item[np.arange(len(item)).repeat(10)] if active == "burst" else item
            data = packet(
                evt3_words(replace(events, t=events.t + sensor)), seq=seq, stamp=host + int(item.t[0]), size=SIZE
            )
            if active == "garbage":
                peer.events.publish(EventPacket(width=60000, height=60000, encoding="evt3"))
                data = packet(rng.randbytes(2000), seq=seq, stamp=host + t, size=SIZE)
            if active == "reorder" and held is None:
                held = data
            elif active != "no events" and not (active == "lose" and rng.random() < 0.2):
                for message in filter(None, (data, held)):
                    peer.events.publish(message)
                held = None
        host, sensor = host + 4000 * MS, sensor + 4000 * MS
        assert node.poll() is None
        # The node's own memory. The rest of its RSS is libraries' code, which the kernel evicts as it likes.
        usage = process.memory_info()
        memory.append((usage.rss - usage.shared) / 2**20)
        if not fault and number:
            until(lambda before=before: len(stamps) - before >= 95, 5)
            print(number, len(stamps) - before, "frames", round(memory[-1]), "MB, RSS", usage.rss >> 20, flush=True)
    settled = memory[4 * len(FAULTS) :]
    print(peer.report(), f"memory from {min(settled):.0f} to {max(settled):.0f} MB")
    assert max(settled) < 1.05 * min(settled)
    assert peer.report()[1]["errors"] == "0"
