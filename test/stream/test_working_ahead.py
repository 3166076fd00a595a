"""`run` makes intervals side by side, which must change nothing but the time that it takes."""

import subprocess
import sys
import time
from dataclasses import replace
from functools import cache

import pytest

from evfi_ros import EvfiError, Frame, Interpolator
from evfi_ros.events import ring
from evfi_ros.stream.models.realtime import RealtimeModel

from support.clips import MS, assert_same_frames, simulated


@cache
def renderer(mode):
    return Interpolator(mode=mode, threads=2, backend="numba").renderer


def pushed(stream, items):
    return [frame for item in items for frame in stream.push(item)] + stream.flush()


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("interpolate", {"factor": 40}),
        ("interpolate", {"deblur": True, "confidence": True, "exposure": 0.01, "readout": 0.01}),
        ("interpolate", {"scale": 0.7}),
        ("predict", {}),
    ],
)
def test_it_gives_the_frames_that_push_does_while_the_buffer_is_written_over(monkeypatch, mode, settings):
    items, inputs = simulated(16), RealtimeModel.shared_inputs
    monkeypatch.setattr(ring, "_SHORTEST_LAP", 1)
    monkeypatch.setattr("evfi_ros.stream.ordering._SPARE_EVENTS", 0)
    settings |= {"auto_align": False}
    wanted = pushed(Interpolator(renderer(mode), **settings), items)
    monkeypatch.setattr(RealtimeModel, "shared_inputs", lambda *given: time.sleep(0.01) or inputs(*given))
    assert_same_frames(list(Interpolator(renderer(mode), **settings).run(items)), wanted)


def test_the_frames_before_a_broken_input_come_before_its_error():
    def breaking():
        yield from simulated(8)
        raise EvfiError("cut off")

    stream, got = Interpolator(renderer("interpolate")), []
    with pytest.raises(EvfiError, match="cut off"):
        got.extend(Interpolator(renderer("interpolate")).run(breaking()))
    assert_same_frames(got, [frame for item in simulated(8) for frame in stream.push(item)])


def test_a_loop_that_asks_for_frames_as_it_goes_is_in_time():
    stream, asked, got = Interpolator(renderer("interpolate"), factor=2), [], []
    for frame in stream.run(simulated(10)):
        got.append(frame.t)
        if not frame.synthesized and len(asked) < 8:
            asked.append(frame.t + 45 * MS)
            stream.request(asked[-1])
    assert set(asked) < set(got)


def test_the_framing_is_that_of_the_frame_in_hand():
    items = simulated(6)
    small = [replace(x, t=x.t + 240 * MS, image=x.image[:32, :48]) for x in items if isinstance(x, Frame)]
    stream = Interpolator(renderer("interpolate"))
    assert all(frame.size == stream.alignment.framing[0] for frame in stream.run([*items, *small]))


def test_a_program_that_leaves_the_loop_exits_in_silence():
    code = """
import numpy, evfi_ros
frames = (evfi_ros.Frame(t * 40_000_000, numpy.full((200, 300), t, "u1")) for t in range(99))
for frame in evfi_ros.Interpolator(factor=60, threads=2, backend="numba").run(frames):
    if frame.t > 200_000_000:
        break
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
