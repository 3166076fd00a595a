"""The node's worker, which needs no ROS: overload, failing backends and slow builds."""

import threading
import time

import numpy as np
import pytest

from evfi_ros import Frame, Interpolator
from evfi_ros.engines import backends
from evfi_ros.recordings.image_messages import IMAGE, ImageStyle, encode_image
from evfi_ros.ros import worker as worker_module
from evfi_ros.ros.options import NodeOptions
from evfi_ros.ros.overload import Coarsening, Governor
from evfi_ros.ros.pacer import Pacer, Rhythm

from support.clips import MS, simulated


class Running:
    def __init__(self, monkeypatch, **options):
        self.frames, self.sent, self.delay, self.fails = [], 0, 0.0, False
        self.picture, self.pause = simulated()[0].image, 0.04
        self.may_build, build = threading.Event(), backends.numba_cpu
        self.may_build.set()

        def open_engine(order):
            self.may_build.wait()
            engine = build(order)
            run = engine.run

            def troubled_run(stage, shared, feed):
                # Like the network, it takes longer at a larger working size.
                time.sleep(self.delay * (stage == "draw") * shared["grey"][0, 0].size / self.picture.size)
                if self.fails:
                    raise RuntimeError("the device is gone")
                return run(stage, shared, feed)

            engine.run = troubled_run
            return engine

        list(Interpolator(backend="numba").run(simulated(2)))  # Compiles the kernels.
        monkeypatch.setattr(backends, "numba_cpu", open_engine)
        monkeypatch.setattr(worker_module, "_RETRY", 0.2)
        monkeypatch.setattr(worker_module, "_QUICK_BUILD", 0.2)
        stream = Interpolator(backend="numba", threads=1)
        self.worker = worker_module.Worker(
            stream, NodeOptions(**options), *[lambda frame, *_: self.frames.append(frame)] * 2
        )

    def send_until(self, condition):
        for _ in range(1500):
            self.worker.take(IMAGE, encode_image(Frame(self.sent * 40 * MS, self.picture), ImageStyle()))
            self.sent += 1
            time.sleep(self.pause)
            if condition():
                return
        pytest.fail("timed out")

    def at_full_rate(self):
        return len(self.frames) > 20 and (np.diff([frame.t for frame in self.frames[-20:]]) == 10 * MS).all()

    def assert_every_keyframe_came(self):
        keyframes = [frame.t for frame in self.frames if not frame.synthesized]
        assert keyframes == list(range(0, keyframes[-1] + 1, 40 * MS))
        assert (np.diff([frame.t for frame in self.frames]) > 0).all()


@pytest.fixture
def running(monkeypatch):
    started = Running(monkeypatch, max_latency=0.2)
    yield started
    started.may_build.set()
    started.worker.stop()


def test_overload_sheds_made_frames_and_the_full_rate_returns(running):
    running.send_until(running.at_full_rate)
    running.delay = 0.03
    running.send_until(lambda: running.worker.stream.pace.shed > 60)
    assert running.worker.governor.overloaded
    assert running.sent - running.frames[-1].t // (40 * MS) < 25
    running.delay = 0
    running.send_until(running.at_full_rate)
    running.assert_every_keyframe_came()


def test_overload_first_lowers_the_working_size_and_the_usual_one_returns(monkeypatch):
    running, running.picture = Running(monkeypatch, max_latency=1.5, grade_every=0), simulated(2, (256, 192))[0].image
    stream = running.worker.stream
    try:
        running.send_until(lambda: running.at_full_rate() and stream.working_size == (256, 192))
        running.delay, shed = 0.02, stream.pace.shed
        running.send_until(lambda: stream.working_size == (128, 96))
        assert stream.pace.shed == shed
        # So few frames that even a busy machine has time to spare.
        running.delay, running.pause = 0, 0.2
        running.send_until(lambda: stream.working_size == (256, 192))
    finally:
        running.worker.stop()


def test_a_larger_working_size_that_fails_is_tried_ever_more_rarely():
    coarsening, steps, tries = Coarsening(limit=0.1), 0, []
    for now in np.arange(1, 100, 0.5).tolist():
        backlog = 0.0 if steps else 0.2
        if (wanted := coarsening.wanted(steps, backlog, now, sheds=False)) != steps:
            coarsening.note_change(wanted - steps, backlog, now)
            tries += [now] * (wanted < steps)
            steps = wanted
    assert np.diff(tries).tolist() == [6.5, 12.5, 24.5, 48.5]


def test_a_backend_that_throws_costs_only_made_frames(running):
    running.send_until(running.at_full_rate)
    running.fails = True
    running.send_until(lambda: running.worker.counts["errors"] >= 2)
    assert "the device is gone" in running.worker.last_error[1]
    running.fails = False
    running.send_until(lambda: not running.frames[-2].synthesized and not running.frames[-1].synthesized)
    running.send_until(running.at_full_rate)
    running.assert_every_keyframe_came()


def test_keyframes_pass_while_an_engine_is_built(running):
    running.may_build.clear()
    running.send_until(lambda: len(running.frames) > 10)
    assert not any(frame.synthesized for frame in running.frames)
    running.may_build.set()
    running.send_until(running.at_full_rate)
    running.assert_every_keyframe_came()


def test_the_governor_makes_what_there_is_time_for():
    governor = Governor(limit=0.5)
    governor.note_frame(0.010, now=0)
    assert [governor.effort(backlog, 0.04, 8, now=0) for backlog in (0.4, 0.6, 0.1)] == [1, 0, 4 / 8]
    assert governor.effort(0, 0.04, 8, now=10) == 1


@pytest.mark.parametrize("slowness", [1, 3])
def test_the_pacer_spreads_a_burst_at_the_speed_of_playback(slowness):
    rhythm, published = Rhythm(), []
    for index in range(9):
        rhythm.note(index * 40 * MS, index * 0.04 * slowness)
    pacer, started = Pacer(rhythm, print), time.monotonic()
    for index in range(4):
        pacer.submit(index * 10 * MS, lambda: published.append(time.monotonic() - started))
    while len(published) < 4:
        time.sleep(0.01)
    pacer.stop()
    assert (np.array(published) >= 0.0095 * slowness * np.arange(4)).all()
