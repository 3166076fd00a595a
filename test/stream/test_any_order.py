"""The stream, with its default settings, under any order, loss and repetition."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from evfi_ros import Events, Frame, Interpolator
from evfi_ros.recordings.base import packets

from support.clips import MS, assert_same_frames, simulated

CLIP = simulated(9, (48, 32))
RENDERERS = {mode: Interpolator(mode=mode, backend="numba").renderer for mode in ("interpolate", "predict")}
MODES = st.sampled_from(sorted(RENDERERS))
INTERVAL = 40 * MS


def at(index, shift=0):
    """Return item `index` of the clip, repeated without end."""
    lap, item = divmod(index, len(CLIP) - 1)
    return replace(CLIP[item], t=CLIP[item].t + lap * 8 * INTERVAL + shift)


def tally(events):
    return Counter(zip(*(column.tolist() for column in events.columns), strict=True))


class Watched:
    """A stream, its output, and the events that each interval was made from, with the span that they stand for."""

    def __init__(self, mode):
        self.stream, self.frames, self.uses = Interpolator(RENDERERS[mode]), [], []
        use = self.stream.ordering.use

        def watched_use(start, end):
            self.uses.append((start, end, tally(events := use(start, end))))
            return events

        self.stream.ordering.use = watched_use

    def push(self, *items):
        for item in items:
            self.frames += self.stream.push(item)


class UnreliableNetwork(RuleBasedStateMachine):
    """Packets of 10 ms come late, twice, or with wrong times. A second stream gets each once, and in order."""

    @initialize(mode=MODES)
    def start(self, mode):
        self.faulty, self.clean = Watched(mode), Watched(mode)
        self.coming, self.next, self.sent, self.delayed, self.fault = [], 200, [], [], False
        self.true_events, self.strays, self.repeats, self.has_lost = Counter(), 0, 0, False
        self.deliver(3)

    def take(self):
        """Give the clean stream the next item, and return it."""
        if not self.coming:
            item, self.next = at(self.next), self.next + 1
            self.coming = [item] if isinstance(item, Frame) else list(packets(item, 10 * MS))
        self.clean.push(item := self.coming.pop(0))
        if isinstance(item, Events):
            self.true_events += tally(item)
        return item

    def send(self, item):
        self.faulty.push(item)
        self.sent += [item] * isinstance(item, Events)

    def next_packet(self):
        while isinstance(item := self.take(), Frame):
            self.send(item)
        return item

    @rule(count=st.integers(2, 12))
    def deliver(self, count):
        for _ in range(count):
            self.send(self.take())

    @rule()
    def swap_two_packets(self):
        first = self.next_packet()
        self.send(self.next_packet())
        self.send(first)

    @rule(back=st.integers(1, 60), count=st.integers(1, 3))
    def repeat(self, back, count):
        for packet in self.sent[-back:][:count]:
            self.faulty.push(packet)
            self.repeats += len(packet)
        self.send(self.next_packet())

    @rule(shift=st.sampled_from([-3000 * MS, 700 * MS, 3_600_000 * MS]))
    def send_a_stray_packet(self, shift):
        self.faulty.push(replace(self.sent[-1], t=self.sent[-1].t + shift))
        self.strays += len(self.sent[-1])
        self.send(self.next_packet())

    @rule(shift=st.sampled_from([-(10**15), 90 * MS, 3_600_000 * MS]))
    def add_a_stray_event(self, shift):
        packet = self.next_packet()
        self.faulty.push(Events.join([packet, Events([packet.t[-1] + shift], [1], [1], [1])]))
        self.strays += 1
        self.send(self.next_packet())

    @precondition(lambda self: self.next > 212)
    @rule(count=st.integers(3, 30))
    def hold_a_packet_up_for_long(self, count):
        packet, self.has_lost = self.next_packet(), True
        self.deliver(count)
        self.send(packet)
        self.send(self.next_packet())

    def teardown(self):
        if not hasattr(self, "clean"):
            return
        self.deliver(12)
        for watched in (self.faulty, self.clean):
            watched.frames += watched.stream.flush()
        counts, unused = self.faulty.stream.counts, Counter()
        for start, end, used in self.faulty.uses:
            due = Counter({event: count for event, count in self.true_events.items() if start <= event[0] < end})
            assert not used - due
            unused |= due - used
        left_out = counts["repeated_events"] + counts["stray_events"] + counts["late_events"]
        assert left_out >= self.repeats + self.strays + unused.total()
        if not self.has_lost:
            assert (left_out, unused.total()) == (self.repeats + self.strays, 0)
            self.assert_same_pixels()

    def assert_same_pixels(self):
        got, wanted = self.faulty.frames, self.clean.frames
        assert sum(frame.synthesized for frame in wanted) >= 3
        assert_same_frames(got, wanted)


class UnreliableCamera(RuleBasedStateMachine):
    """Both topics lose items, go back in time, and have wrong stamps."""

    @initialize(mode=MODES)
    def start(self, mode):
        self.make = lambda: Interpolator(RENDERERS[mode])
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
        assert len(self.stream.ordering.keyframes) <= 32
        assert len(self.stream.ordering.ring) <= 40 * max(len(item) for item in CLIP[1::2])

    def teardown(self):
        """Soon after a clean stream begins, frames come at the usual times, and from exactly their own events."""
        if not hasattr(self, "stream"):
            return
        first = self.next + 26 + self.next % 2  # Past every item that has been delivered.
        clean, uses, use = [at(index) for index in range(first, first + 17)], [], self.stream.ordering.use
        self.stream.ordering.use = lambda *span: uses.append((span, tally(use(*span)))) or use(*span)
        got = [
            frame.t for frame in self.stream.run(clean) if type(frame) is Frame and clean[8].t < frame.t <= clean[-1].t
        ]
        wanted = np.arange(clean[8].t + 10 * MS, clean[-1].t + 1, 10 * MS).tolist()
        assert got[-len(wanted) :] == wanted
        for span, used in uses[-6:]:
            assert used == tally(Events.join(clean[1::2]).between(*span))


TestUnreliableNetwork, TestUnreliableCamera = UnreliableNetwork.TestCase, UnreliableCamera.TestCase
TestUnreliableNetwork.settings = settings(max_examples=30, stateful_step_count=10, phases=[Phase.generate])
TestUnreliableCamera.settings = settings(max_examples=50, stateful_step_count=20, phases=[Phase.generate])
