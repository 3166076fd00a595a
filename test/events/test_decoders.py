import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evfi_ros import Events, read
from evfi_ros.errors import BrokenMessageError
from evfi_ros.events.messages import EVENT_PACKET, EventDecoder, EventEncoder
from evfi_ros.events.wire import WireReader
from evfi_ros.items import TRIGGER
from evfi_ros.recordings.bag_storage import BagStorage

from support.clips import MS, assert_same_events, events_of
from support.wire import DVS_ARRAY, dvs_array, evt3_words, packet

BAGS = [
    "test_events_1",
    "test_events_1.bag",
    "test_events_2",
    "test_data_evt3_trigger",
    "test_data_mono_cd",
    "test_data_libcaer_rollover",
]


def random_events(count, seed=0, span=10**9, start=0):
    rng = np.random.default_rng(seed)
    t = start + np.sort(rng.integers(span // 1000, size=count)) * 1000
    return Events(t, rng.integers(640, size=count), rng.integers(480, size=count), rng.integers(2, size=count))


def rows(events):
    return list(zip(*(column.tolist() for column in events.columns), strict=True))


def figures(batches):
    events = events_of(batches)
    triggers = np.concatenate([np.empty(0, TRIGGER), *(b.triggers for b in batches if b.triggers is not None)])
    return {
        "events": len(events),
        "on_events": int(events.p.sum()),
        "off_events": int((events.p == 0).sum()),
        "sum_x": int(events.x.sum()),
        "sum_y": int(events.y.sum()),
        "sum_t_ns_mod_2_64": int(events.t.view(np.uint64).sum()),
        "first_event_t_ns": int(events.t[0]),
        "last_event_t_ns": int(events.t[-1]),
        "triggers": len(triggers),
        "triggers_edge_0": int((triggers["edge"] == 0).sum()),
        "sum_trigger_t_ns": int(triggers["t"].sum()),
        "sum_trigger_edge": int(triggers["edge"].sum()),
        "sum_trigger_id": int(triggers["channel"].sum()),
    }


def assert_known_figures(shared, name, batches):
    bag, got = json.loads((shared / "recordings/expected.json").read_text())["bags"][name], figures(batches)
    assert got == {key: (bag["upstream"] | bag["derived"])[key] for key in got}


@pytest.mark.parametrize("name", BAGS)
def test_real_bags_decode_to_their_known_figures(shared, name):
    assert_known_figures(shared, name, list(read(shared / "recordings/bags" / name)))


@pytest.mark.parametrize(("name", "size"), [("test_events_1", (640, 480)), ("test_data_evt3_trigger", (1280, 720))])
def test_evt3_may_be_cut_at_any_word(shared, name, size):
    storage, payloads = BagStorage(shared / "recordings/bags" / name, print), []
    for _, _, data in storage.messages(storage.topics, 0, 2**62):
        wire = WireReader(data)
        wire.header(), [wire.number(code) for code in "IIQQ"], wire.text(), wire.number("B")
        payloads.append(wire.block().view("<u2"))
    words = np.concatenate(payloads)
    # After each of the first words, and then at random.
    cuts = np.unique([*range(3000), *np.random.default_rng(0).integers(len(words), size=5000), len(words)])
    decoder = EventDecoder(EVENT_PACKET)
    batches = [decoder.decode(packet(words[a:b], seq=i, size=size)) for i, (a, b) in enumerate(pairwise(cuts))]
    assert_known_figures(shared, name, batches)


def test_evt3_vectors_triggers_and_padding():
    decoder = EventDecoder(EVENT_PACKET)
    words = [0x2005, 0x8001, 0x6002, 0x0807, 0x3800 | 620, 0x4801, 0x9999, 0x5F81, 0x40FF, 0xA301, 0xE000, 0x2000 | 640]
    events = decoder.decode(packet(words))
    assert rows(events) == [(4_098_000, x, 7, 1) for x in (620, 631, 632, 639)]
    assert events.triggers.tolist() == [(4_098_000, 1, 3)]
    assert decoder.counts["unknown_words"] == 1


@pytest.mark.parametrize("lost", [range(0), range(30, 31), range(20, 75)])
def test_evt3_time_survives_wraps_and_lost_packets(lost):
    events, decoder, got, wanted = random_events(4000, span=60 * 10**9), EventDecoder(EVENT_PACKET), [], []
    for seq in set(range(100)) - set(lost):
        wanted.append(part := events[40 * seq : 40 * seq + 40])
        got.append(decoder.decode(packet(evt3_words(part), seq=seq, stamp=10**15 + int(part.t[0]))))
    assert_same_events(Events.join(got), Events.join(wanted))
    assert decoder.counts["lost_packets"] == len(lost)


def test_evt3_uses_no_address_or_time_from_before_a_loss():
    decoder = EventDecoder(EVENT_PACKET)
    decoder.decode(packet([0x8001, 0x6000, 0x0005, 0x3010], seq=1))
    words = [0x2001, 0x8002, 0x2002, 0x6003, 0x2003, 0x0006, 0x4001, 0x2004]
    assert rows(decoder.decode(packet(words, seq=3, stamp=MS))) == [(8_195_000, 4, 6, 0)]


def test_a_step_back_across_a_wrap_adds_no_wrap():
    words = [word for high in (0xFFF, 0, 0xFFF, 0) for word in (0x8000 | high, 0x6000, 0x0000, 0x2000)]
    assert (EventDecoder(EVENT_PACKET).decode(packet(words)).t // 4_096_000).tolist() == [4095, 4096, 4095, 4096]


def test_repeated_late_and_restarted_packets():
    decoder, words = EventDecoder(EVENT_PACKET), [0x8FFF, 0x6000, 0x0000, 0x2000]
    assert [len(decoder.decode(packet(words, seq=s, stamp=s * MS))) for s in (5, 5, 7, 6)] == [1, 0, 1, 0]
    assert decoder.decode(packet([0x8001, *words[1:]], seq=0, stamp=900 * MS)).t.tolist() == [4_096_000]


def test_libcaer_cmp_keeps_the_low_time_and_walks_down_columns():
    words = [0x2009, 0x1005, 0x3803, 0x0001, 0x4010, 0x5081, 0x5001, 0x6FFF]
    events = EventDecoder(EVENT_PACKET).decode(packet(words, "libcaer_cmp", time_base=7))
    assert rows(events) == [(5007, 9, 3, 1), *[(4_101_007, 9, y, 0) for y in (16, 23, 24)]]


@pytest.mark.parametrize("ros1", [False, True])
@given(count=st.integers(0, 9), frame_id=st.text("ab", max_size=8))
def test_dvs_arrays_at_any_alignment(ros1, count, frame_id):
    events = random_events(count, count, start=1_700_000_000 * 10**9)
    assert_same_events(
        EventDecoder(DVS_ARRAY, ros1=ros1).decode(dvs_array(events, (640, 480), ros1=ros1, frame_id=frame_id)), events
    )


def test_what_the_player_encodes_decodes_to_the_same():
    events = random_events(500, span=20 * 10**9, start=123)
    sent = Events(*events.columns, triggers=np.array([(5, 1, 6), (9, 0, 6)], TRIGGER), stamp=10**12)
    batches = list(map(EventDecoder(EVENT_PACKET).decode, EventEncoder("events").encode(sent, (640, 480))))
    assert_same_events(Events.join(batches), events)
    assert [batch.triggers.tolist() for batch in batches[:2]] == [[(5, 1, 6)], [(9, 0, 6)]]
    assert {batch.stamp - int(batch.t[0]) for batch in batches[2:]} == {10**12 - int(events.t[0])}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (packet([1], "evt2"), "'evt2' is not one of"),
        (packet([1], big_endian=True), "big-endian"),
        (packet([1], "mono"), "not a whole number"),
        (packet([1], size=(60000, 60000)), "60000x60000 is outside the limit"),
        (packet([1] * 9)[:-3], "ends after"),
        (b"", "not little-endian"),
    ],
)
def test_a_broken_packet_says_why(data, cause):
    with pytest.raises(BrokenMessageError, match=cause):
        EventDecoder(EVENT_PACKET).decode(data)


def test_random_bytes_crash_no_decoder_and_write_nothing_out_of_bounds():
    command = [sys.executable, Path(__file__).with_name("fuzz_decoders.py"), "--seeded"]
    result = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 1000
