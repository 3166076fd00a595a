"""The stream under any order, loss and repetition."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from evfi_ros import Frame, Interpolator

from support.clips import MS, assert_same_frames, simulated

CLIP = simulated(9, (48, 32))
PAINTERS = {mode: Interpolator(mode=mode, backend="numba").painter for mode in ("interpolate", "predict")}
INTERVAL = 40 * MS


def at(index, shift=0):
    """Return item `index` of the clip, repeated without end."""
    lap, item = divmod(index, len(CLIP) - 1)
    return replace(CLIP[item], t=CLIP[item].t + lap * 8 * INTERVAL + shift)


class UnreliableCamera(RuleBasedStateMachine):
    @initialize(mode=st.sampled_from(sorted(PAINTERS)))
    def start(self, mode):
        self.make = lambda: Interpolator(PAINTERS[mode], mode=mode, auto_align=False, max_wait=0.2)
        self.stream, self.next, self.out, self.asked = self.make(), 200, [], set()

    def push(self, item):
        self.out += [(self.stream.counts["restarts"], frame) for frame in self.stream.process(item)]
        assert {frame.t for frame in self.stream.synced()} <= self.asked

    @rule(shift=st.integers(-200 * MS, 200 * MS))
    def sync(self, shift):
        self.asked.add(t := self.next * INTERVAL // 2 + shift)
        self.stream.sync(t)

    @rule(count=st.integers(1, 6))
    def deliver(self, count):
        for _ in range(count):
            self.push(at(self.next))
            self.next += 1

    @rule(step=st.sampled_from([1, 2, 3, 30, 500, -1, -2, -9, -70]))
    def lose_or_go_back(self, step):
        self.next = max(self.next + step, 20)

    @rule(back=st.integers(1, 12))
    def deliver_an_old_item(self, back):
        self.push(at(self.next - back))

    @rule(shift=st.sampled_from([-3000 * MS, 700 * MS, 5000 * MS]), topic=st.integers(0, 1))
    def deliver_a_wrong_time(self, shift, topic):
        self.push(at(self.next + topic, shift))

    @invariant()
    def stamps_increase_between_restarts(self):
        assert all(a.t < b.t for (run, a), (same, b) in pairwise(self.out) if run == same)

    @invariant()
    def memory_is_bounded(self):
        assert len(self.stream.schedule.keyframes) <= 10
        assert len(self.stream.history.keyframes) <= 10
        assert len(self.stream.supply.ring) <= 20 * max(len(item) for item in CLIP[1::2])

    def teardown(self):
        """After two keyframes of a clean stream, the output is that of a stream that never saw a fault."""
        if not hasattr(self, "stream"):
            return
        first = self.next + 26 + self.next % 2  # Past every item that has been delivered.
        clean = [at(index) for index in range(first, first + 13)]
        assert isinstance(clean[0], Frame)
        got, wanted = (
            [frame for frame in stream.run(clean) if type(frame) is Frame and clean[4].t < frame.t <= clean[-1].t]
            for stream in (self.stream, self.make())
        )
        wanted_times = np.arange(clean[4].t + 10 * MS, clean[-1].t + 1, 10 * MS).tolist()
        assert [frame.t for frame in wanted] == wanted_times
        assert_same_frames(got[-len(wanted) :], wanted)


TestUnreliableCamera = UnreliableCamera.TestCase
TestUnreliableCamera.settings = settings(max_examples=60, stateful_step_count=20, phases=[Phase.generate])
