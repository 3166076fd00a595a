import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evfi_ros import Events, Frame
from evfi_ros.events.ring import BYTES_AN_EVENT, EventRing
from evfi_ros.events.voxels import count_window, fill_voxels
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models import MODELS

from support.clips import MS


def at(times):
    times = np.array(times, np.int64)
    return Events(times, times % 7, times % 5, times % 2)


@given(
    st.lists(st.lists(st.integers(0, 99), max_size=12).map(sorted), max_size=8), st.integers(0, 99), st.integers(0, 99)
)
def test_the_ring_slices_like_a_sorted_list(batches, start, end):
    ring = EventRing(100 * BYTES_AN_EVENT / 2**20)
    for batch in batches:
        ring.add(at(batch))
    got = ring.between(start, end)
    assert got.t.tolist() == sorted(t for batch in batches for t in batch if start <= t < end)
    assert (got.x == got.t % 7).all()


@given(st.lists(st.integers(1, 150), min_size=1, max_size=30))
def test_a_full_ring_drops_the_oldest_and_counts_them(lengths):
    ring, total = EventRing(100 * BYTES_AN_EVENT / 2**20), 0
    for length in lengths:
        ring.add(at(range(total, total := total + length)))
        assert min(length, 100) <= len(ring) <= 100
        assert ring.between(0, total).t.tolist() == list(range(ring.overflowed, total))


def test_a_ring_that_is_emptied_in_time_never_overflows():
    ring = EventRing(1)
    for start in range(0, 1_000_000, 10_000):
        ring.add(at(range(start, start + 10_000)))
        ring.discard_before(start)
    assert (ring.overflowed, ring.between(0, 10**9).t.tolist()) == (0, list(range(990_000, 1_000_000)))


@pytest.mark.parametrize("name", ["evfia", "cbmnet"])
def test_voxel_grids_match_the_reference(shared, name):
    data = np.load(shared / f"oracle/{name}.voxels.npz")
    keyframes = [Frame(t, np.zeros(data["size"], np.uint8)) for t in data["frame_t"]]
    feed = MODELS[name]().frame_inputs(Interval(keyframes), Events(*(data[key] for key in "txyp")), int(data["at"]))
    got = np.concatenate(list(feed.values()))[..., : data["size"][0], : data["size"][1]]
    wanted = data["voxels"] if name == "evfia" else np.stack([data[f"voxel_{key}"] for key in ("0t", "t0", "t1")])
    np.testing.assert_allclose(got, wanted.reshape(got.shape), atol=5e-5, rtol=0)


@pytest.mark.parametrize("reverse", [False, True])
def test_events_of_one_instant(reverse):
    events = Events([5, 5, 5], [0, 0, 2], [1, 1, 0], [1, 1, 1])
    assert not fill_voxels(np.zeros((4, 2, 3), np.float32), events, (2, 2), reverse=reverse).any()
    grid = fill_voxels(np.zeros((4, 2, 3), np.float32), events, (2, 2), reverse=reverse, least_span=1000)
    assert (grid[0, 1, 0], np.abs(grid).sum()) == (-2 if reverse else 2, 2)


def test_the_ring_gives_back_the_memory_of_a_storm():
    ring, process = EventRing(512), psutil.Process()

    def run(start, per_batch):
        for t in range(start, start + 1500 * MS, 100 * MS):
            ring.discard_before(t - 100 * MS)
            ring.add(Events(np.full(per_batch, t), *np.zeros((3, per_batch), np.uint8)))
        return process.memory_info().rss

    assert run(0, 2_000_000) - run(1500 * MS, 1000) > 60e6
    assert ring.between(0, 3000 * MS).t.tolist() == [2800 * MS] * 1000 + [2900 * MS] * 1000


@pytest.mark.parametrize(("start", "end", "bins"), [(10, 50, [0, 5, 7]), (50, 10, [3, 6, 4]), (10, 10, [])])
def test_a_window_counts_from_its_keyframe_by_polarity(start, end, bins):
    events, grid = (
        Events([9, 10, 25, 30, 49, 50], [0, 0, 1, 3, 2, 0], [0] * 6, [1, 0, 1, 1, 1, 1]),
        np.zeros((8, 1, 4), np.float32),
    )
    count_window(grid, events, (3, 1), start, end)
    assert [tuple(place) for place in np.argwhere(grid[:, 0].T)] == list(enumerate(bins))
    assert grid.sum() == len(bins)
