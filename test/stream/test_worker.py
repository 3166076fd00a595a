"""The node's worker, which needs no ROS: overload, failing backends and slow builds, mostly on a simulated clock."""

import threading
import time
from collections import deque

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator
from evfi_ros.engines import backends
from evfi_ros.events.messages import EVENT_PACKET, EventDecoder, EventEncoder
from evfi_ros.recordings.image_messages import IMAGE, ImageStyle, encode_image
from evfi_ros.ros import engine_builder
from evfi_ros.ros.diagnostics import Report
from evfi_ros.ros.options import NodeOptions
from evfi_ros.ros.overload import FrameShedder, WorkingSizeControl
from evfi_ros.ros.pacer import KeyframeRate, Pacer
from evfi_ros.ros.pipeline import Pipeline
from evfi_ros.ros.worker import Worker

from support.clips import MS, simulated

CAMERA_DELAY = 0.007
TOPICS = {"images": None, "events": None}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Machine:
    """A worker beside a 25 Hz camera and a sensor with a packet every 4 ms. Only the costs below move its clock.

    Attributes:
        published: Each frame, and its age when it was published.
    """

    def __init__(self, monkeypatch, mode="interpolate", size=(48, 32), **options):
        self.now, self.frame_cost, self.packet_cost, self.fails = 100.0, 0.0, 0.0, False
        self.published, self.builds, self.picture = [], [], simulated(1, size)[0].image
        self._tick, self._coming, self._encoder = 25_000, deque(), EventEncoder("events")
        self.polarities, self.may_build = [0, 1, 0, 1], threading.Event()
        self.may_build.set()
        build, decode = backends.numba_cpu, EventDecoder.decode
        monkeypatch.setattr(backends, "numba_cpu", lambda spec: self._troubled(build, spec))
        monkeypatch.setattr(EventDecoder, "decode", lambda *given: self.spend(self.packet_cost) or decode(*given))
        monkeypatch.setattr(engine_builder, "_RETRY", 0.05)
        self.stream = Interpolator(mode=mode, threads=1, **options.pop("settings", {"backend": "numba"}))
        self.pipeline = Pipeline(self.stream, NodeOptions(pace=False, grade_every=0, **options))
        wait_for(lambda: not self.pipeline.builder.is_compiling)
        self.builds.clear()
        self.activate()

    def activate(self):
        self.worker = Worker(self.pipeline, self._publish, self._publish, now=lambda: self.now)

    def _publish(self, frame, *_):
        self.published.append((frame, self.now - frame.t / 1e9))

    def _troubled(self, build, spec):
        self.builds.append(threading.current_thread())
        self.may_build.wait()
        engine = build(spec)
        run = engine.run

        def troubled_run(stage, shared, feed):
            if self.fails:
                raise RuntimeError("the device is gone")
            if stage == "draw" and threading.current_thread() is threading.main_thread():
                # Like the network, it takes longer at a larger working size.
                self.spend(self.frame_cost * shared["grey"][0, 0].size / self.picture.size)
            return run(stage, shared, feed)

        engine.run = troubled_run
        return engine

    def spend(self, seconds):
        """Let time pass, in which messages arrive."""
        self.now += seconds
        inbox, size = self.worker.inbox, self.picture.shape[::-1]
        while (t := self._tick * 4 * MS) / 1e9 <= self.now:
            events = Events(t - np.arange(4, 0, -1) * MS, [1, 2, 3, 4], [1] * 4, self.polarities)
            inbox.put_events(EVENT_PACKET, next(self._encoder.encode(events, size)), t / 1e9)
            if self._tick % 10 == 0:
                self._coming.append(t)
            self._tick += 1
        while self._coming and (arrival := self._coming[0] / 1e9 + CAMERA_DELAY) <= self.now:
            inbox.put_image(IMAGE, encode_image(Frame(self._coming.popleft(), self.picture), ImageStyle()), arrival)

    def run(self, seconds):
        """Return the frames that are published in that time, and their ages."""
        end, first = self.now + seconds, len(self.published)
        while self.now < end:
            self.spend(0.0001 if self.worker.step() else 0.001)
        return [frame for frame, _ in self.published[first:]], np.array([age for _, age in self.published[first:]])

    def run_until(self, condition):
        wait_for(lambda: self.run(0.2) and condition())

    def is_at_full_rate(self):
        return len(self.published) > 20 and (np.diff([frame.t for frame, _ in self.published[-20:]]) == 10 * MS).all()

    def assert_every_keyframe_came(self):
        assert set(np.diff([frame.t for frame, _ in self.published if not frame.synthesized])) == {40 * MS}
        assert (np.diff([frame.t for frame, _ in self.published]) > 0).all()


# Four frames and ten packets an interval: each of these is ten times the time that there is.
TENFOLD = {"frames": (0.1, 0), "events": (0, 0.04), "both": (0.05, 0.02)}


@pytest.mark.parametrize("load", TENFOLD)
def test_at_ten_times_the_load_predictions_and_keyframes_stay_fresh(monkeypatch, load):
    machine = Machine(monkeypatch, "predict")
    machine.run_until(machine.is_at_full_rate)
    machine.frame_cost, machine.packet_cost = TENFOLD[load]
    frames, ages = machine.run(10)
    assert np.percentile(ages, 95) < 0.05
    assert len(frames) > 0.9 * 250
    machine.frame_cost = machine.packet_cost = 0
    machine.run_until(machine.is_at_full_rate)


@pytest.mark.parametrize("load", TENFOLD)
def test_at_ten_times_the_load_interpolation_stays_within_max_latency(monkeypatch, load):
    machine = Machine(monkeypatch)
    machine.run_until(machine.is_at_full_rate)
    report = Report(machine.worker)
    machine.frame_cost, machine.packet_cost = TENFOLD[load]
    for _ in range(6):
        assert machine.run(1)[1].max() < 0.5
        problems, values = report.take(TOPICS)
        assert [problem[:24] for problem in problems] == ["this machine is too slow"]
    assert values["lost_packets"] == "0"
    assert (int(values["dropped_packets"]) > 0) == (load != "frames")
    machine.frame_cost = machine.packet_cost = 0
    machine.run_until(machine.is_at_full_rate)
    machine.assert_every_keyframe_came()


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_a_load_that_fits_sheds_nothing_and_twice_that_only_a_part(monkeypatch, mode):
    machine = Machine(monkeypatch, mode)
    machine.run_until(machine.is_at_full_rate)
    machine.frame_cost, machine.packet_cost = 0.007, 0.0005
    assert len(machine.run(2)[0]) == pytest.approx(200, abs=4)
    machine.frame_cost = 0.018
    assert len(machine.run(4)[0]) > 4 * 40


def test_overload_first_lowers_the_working_size_and_the_usual_one_returns(monkeypatch):
    machine = Machine(monkeypatch, size=(256, 192))
    stream, frame = machine.stream, Frame(0, machine.picture)
    machine.run_until(lambda: machine.is_at_full_rate() and stream.renderer.engines.find(frame, 2))
    machine.frame_cost, shed = 0.02, stream.counts["shed_frames"]
    machine.run(1)
    assert (stream.working_size, stream.counts["shed_frames"]) == ((128, 96), shed)
    machine.frame_cost = 0
    machine.run(3.5)
    assert stream.working_size == (256, 192)


def test_a_larger_working_size_that_fails_is_tried_ever_more_rarely():
    control, steps, tries = WorkingSizeControl(limit=0.1), 0, []
    for now in np.arange(1, 100, 0.5).tolist():
        backlog = 0.0 if steps else 0.2
        if (wanted := control.wanted(steps, backlog, now, sheds=False)) != steps:
            control.note_change(wanted - steps, backlog, now)
            tries += [now] * (wanted < steps)
            steps = wanted
    assert np.diff(tries).tolist() == [6.5, 12.5, 24.5, 48.5]


def test_a_backend_that_throws_costs_only_made_frames(monkeypatch):
    machine = Machine(monkeypatch)
    machine.run_until(machine.is_at_full_rate)
    machine.fails = True
    machine.run_until(lambda: machine.pipeline.faults.counts["errors"] >= 2)
    assert "the device is gone" in machine.pipeline.faults.recent
    machine.fails = False
    machine.run_until(machine.is_at_full_rate)
    machine.assert_every_keyframe_came()


def test_a_fallback_is_built_on_another_thread(monkeypatch):
    machine, build = Machine(monkeypatch, settings={}), backends.onnxruntime_cpu
    if machine.stream.renderer.engines.route.backend != "numba":
        pytest.skip("a GPU comes first here")
    machine.run_until(machine.is_at_full_rate)
    machine.may_build.clear()
    monkeypatch.setattr(backends.EngineSpec, "cpu_threads", property(lambda _: machine.may_build.wait() and 1))
    machine.fails = True
    machine.run(0.2)
    frames, ages = machine.run(1)
    assert (len(frames), ages.max() < 0.02, any(frame.synthesized for frame in frames)) == (25, True, False)
    machine.may_build.set()
    machine.run_until(machine.is_at_full_rate)
    assert machine.stream.renderer.engines.route.open is build


def test_keyframes_pass_while_an_engine_is_built_and_a_new_activation_builds_no_second(monkeypatch):
    machine = Machine(monkeypatch)
    machine.may_build.clear()
    for _ in range(2):
        report, frames = Report(machine.worker), machine.run(1)[0]
        assert (len(frames) > 20, any(frame.synthesized for frame in frames)) == (True, False)
        assert "the engine is being built" in "".join(report.take(TOPICS)[0])
        machine.worker.stop()
        machine.activate()
    machine.may_build.set()
    machine.run_until(machine.is_at_full_rate)
    assert len(machine.builds) == 1
    assert machine.builds[0] is not threading.main_thread()


def test_the_diagnostics_name_unusable_events_for_as_long_as_they_last(monkeypatch):
    machine = Machine(monkeypatch)
    machine.run_until(machine.is_at_full_rate)
    report = Report(machine.worker)
    for polarities, wanted in (([1] * 4, ["nearly all events have one polarity"]), ([0, 1, 0, 1], [])):
        machine.polarities = polarities
        machine.run(1)
        assert [problem.split(":")[0] for problem in report.take(TOPICS)[0]] == wanted


def test_the_shedder_makes_what_there_is_time_for():
    shedder = FrameShedder(deadline=0.5)
    shedder.note_frame(0.010, now=0)
    assert [shedder.effort(backlog, 0.04, 8, now=0) for backlog in (0.4, 0.6, 0.1)] == [1, 0, 4 / 8]
    assert shedder.effort(0, 0.04, 8, now=10) == 1


@pytest.mark.parametrize("slowness", [1, 3])
def test_the_pacer_spreads_a_burst_at_the_speed_of_playback(slowness):
    rate, published = KeyframeRate(), []
    for index in range(9):
        rate.note(index * 40 * MS, index * 0.04 * slowness)
    pacer, started = Pacer(rate, print), time.monotonic()
    for index in range(4):
        pacer.submit(index * 10 * MS, lambda: published.append(time.monotonic() - started))
    wait_for(lambda: len(published) == 4)
    pacer.stop()
    assert (np.array(published) >= 0.0095 * slowness * np.arange(4)).all()
