"""Events that do not fit their frames: each command puts that right, or names the cause."""

import json

import numpy as np
import pytest

from evfi_ros import Events, Frame, Interpolator, read

from support.clips import MS, events_of, frames_of
from support.scenes import film, psnr_by_second, shake

FAULTS = {
    "a larger sensor": (lambda e: {"x": 2 * e.x, "y": 2 * e.y}, "lie outside the frames"),
    "a silence": (lambda e: dict(zip("txyp", e[abs(e.t - 800 * MS) > 400 * MS].columns, strict=True)), "0.8 s the"),
    "noise": (lambda e: {"x": np.random.default_rng(0).permutation(e.x)}, "they do not match the frames"),
}


def write(change=lambda _: {}, name="in.npz"):
    frames, events = frames_of(film(shake, 1.6)), events_of(film(shake, 1.6))
    arrays = {"frames": [frame.image for frame in frames], "frame_t": [frame.t for frame in frames]}
    np.savez(name, **arrays | dict(zip("txyp", events.columns, strict=True)) | change(events))


def score(evfi, *flags):
    printed = evfi("interpolate", "in.npz", "-o", "out.npz", "--factor", 2, "--force", *flags)
    frames = [Frame(frame.t, frame.image, synthesized=True) for frame in frames_of(read("out.npz"))[1::2]]
    return psnr_by_second(frames, shake).mean(), printed


def test_good_events_get_no_warning(evfi, caplog):
    write()
    assert "none found" in evfi("info", "in.npz")
    assert "events were used in 100% of 40 intervals" in score(evfi)[1]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda e: {"t": e.t // 1000}, "seem to be in microseconds"),
        (lambda e: {"p": e.p + 1}, "darker must be 0 or -1"),
    ],
)
def test_a_reader_puts_units_and_polarities_right_and_a_stream_names_them(evfi, caplog, change, cause):
    write()
    clean = score(evfi)[0]
    write(change)
    assert score(evfi)[0] == pytest.approx(clean, abs=0.05)
    events = events_of(items := film(shake, 1.6))
    spoiled = Events(**dict(zip("txyp", events.columns, strict=True)) | change(events))
    list(Interpolator(factor=2).run([spoiled, *frames_of(items)]))
    assert cause in caplog.text


@pytest.mark.parametrize("fault", FAULTS)
def test_every_command_names_the_same_cause(evfi, caplog, fault):
    change, cause = FAULTS[fault]
    write(change)
    assert cause in evfi("info", "in.npz")
    share = 50 if fault == "a silence" else 100
    assert f"events were used in {share}% of" in score(evfi)[1]
    assert cause in caplog.text
    assert cause in "".join(json.loads(evfi("eval", "in.npz", "--json"))["sequences"]["in.npz"]["notes"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda e: {"t": e.t + 300 * MS}, "--time-offset=-0.30"),
        (lambda e: {"t": e.t + 1400 * MS}, "--time-offset=-1.40"),
        (lambda e: {"t": e.t - 2500 * MS}, "--time-offset=2.49"),
        (lambda e: {"x": e.y, "y": e.x}, "x and y are swapped"),
    ],
)
def test_an_offset_of_seconds_or_swapped_axes_are_put_right(evfi, caplog, change, cause):
    write()
    wanted = score(evfi)[0]
    write(change)
    assert cause in evfi("info", "in.npz")
    assert score(evfi)[0] > wanted - 0.5
    assert "WARNING" not in caplog.text
    assert score(evfi, "--no-auto-align")[0] < wanted - 2
    assert cause in caplog.text


def test_a_gap_that_gets_no_frames_is_named(evfi, caplog):
    write(lambda _: {"frame_t": np.arange(41) * 40 * MS + 5000 * MS * (np.arange(41) > 38)})
    evfi("interpolate", "in.npz", "-o", "out.npz", "--factor", 2)
    assert "1 gaps between frames, of up to 5.0 s" in caplog.text
