"""HDF5 refuses to write to a file that is open, and an error that is kept holds on to whatever was reading it."""

import cv2
import h5py
import numpy as np
import pytest

from evfi_ros import EvfiError, read

COUNT = 200_000


@pytest.fixture
def path(tmp_path):
    (tmp_path / "images").mkdir()
    for index in range(3):
        cv2.imwrite(str(tmp_path / f"images/{index}.png"), np.zeros((8, 8), np.uint8))
    with h5py.File(tmp_path / "events.h5", "w") as file:
        file["t"] = np.arange(COUNT, dtype=float)
        file["x"] = file["y"] = file["p"] = np.arange(COUNT) % 2
    return tmp_path / "events.h5"


def assert_can_be_mended(path):
    with h5py.File(path, "a") as file:
        file.attrs["mended"] = True


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("events.h5", {"events_topic": "elsewhere"}, "has no events at"),
        ("events.h5", {"frame_times": "none.txt"}, "has no frames"),
        (".", {"frame_times": "none.txt"}, "none.txt"),
        (".", {}, "no times"),
    ],
)
def test_a_file_is_closed_when_its_recording_is_refused(path, name, options, cause):
    with pytest.raises(EvfiError, match=cause) as kept:
        read(path.parent / name, **options)
    assert_can_be_mended(path)
    assert kept.tb


def test_a_file_is_closed_when_reading_fails(path):
    with h5py.File(path, "a") as file:
        file["t"][COUNT // 2] = np.nan
    items = read(path, event_time_unit="us")
    with pytest.raises(EvfiError, match="not a number") as kept:
        list(items)
    assert_can_be_mended(path)
    assert kept.tb


def test_the_end_of_one_reading_leaves_another_open(path):
    first, second = (read(path, event_time_unit="us") for _ in range(2))
    assert len(next(second)) + sum(map(len, first)) + sum(map(len, second)) == 2 * COUNT
    assert_can_be_mended(path)
