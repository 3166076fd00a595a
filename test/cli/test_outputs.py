"""Outputs never destroy anything."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from evfi_ros import EvfiError, read
from evfi_ros.recordings.formats import writing

from support.clips import frames_of, save, simulated
from support.files import contents


@pytest.fixture
def recording(tmp_path):
    return save(tmp_path / "in.npz", simulated())


@pytest.mark.parametrize("name", ["a#1.mp4", "a%03d?.mp4", "a#?%41.npz", "a#?%41.bag", "a#?%41[1]"])
def test_a_name_is_only_text(evfi, tmp_path, recording, name):
    assert "17 frames" in evfi("interpolate", recording, "-o", name)
    assert {path.name for path in tmp_path.iterdir()} == {"in.npz", name}


@pytest.mark.parametrize(("first", "second"), [("bag", "bag"), ("images", "images"), ("images", "bag")])
def test_force_replaces_only_the_files_that_we_wrote(evfi, tmp_path, recording, first, second):
    evfi("interpolate", recording, "-o", "out", "--format", first)
    (tmp_path / "out/plots").mkdir()
    (tmp_path / "out/plots/000001.png").write_text("mine")
    (tmp_path / "out/notes.txt").write_text("mine too")
    for output in ("out", "fresh/out"):
        evfi("interpolate", recording, "-o", output, "--format", second, "--factor", 2, "--force")
    got, fresh = ({path.name for path in Path(folder).iterdir()} for folder in ("out", "fresh/out"))
    assert got == fresh | {"plots", "notes.txt"}
    assert [Path("out", name).read_text() for name in ("plots/000001.png", "notes.txt")] == ["mine", "mine too"]
    assert len(frames_of(read("out"))) == 9


def test_force_fills_an_empty_folder_through_a_link(evfi, tmp_path, recording):
    (tmp_path / "disk").mkdir()
    (tmp_path / "out").symlink_to("disk")
    evfi("interpolate", recording, "-o", "out", "--force")
    assert len(frames_of(read("disk"))) == 17


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("interpolate in.npz -o recorded", "other files"),
        ("interpolate in.npz -o folder.mp4", "is a folder"),
        ("interpolate in.npz -o edited", "000001.png has been changed"),
        ("interpolate in.npz -o added --factor 8", "did not write its 000020.png"),
        ("interpolate in.npz -o pipe.mp4", "neither a file nor a folder"),
        ("interpolate in.npz -o link.npz", "replace the input"),
        ("interpolate bag -o bag/bag.db3", "replace the input"),
        ("interpolate bag/bag.db3 -o bag", "replace the input"),
        ("interpolate dataset -o dataset/events/000001.npz", "replace the input"),
        ("calibrate bag -o bag/metadata.yaml", "replace the input"),
        ("calibrate dataset -o dataset/000001.yaml", "replace the input"),
        ("bench decoding --bag bag --json bag/bag.db3", "replace the input"),
        ("simulate dataset --source-rate 100 -o dataset", "replace the input"),
        ("eval in.npz --pictures sheets", "other files"),
    ],
)
def test_even_force_destroys_nothing_else(evfi, tmp_path, recording, arguments, cause):
    for name in ("dataset", "edited", "added"):
        save(tmp_path / name, simulated())
    with writing(tmp_path / "bag", "bag", force=False) as write:
        for item in simulated():
            write(item)
    mine = "recorded/metadata.yaml", "folder.mp4/a", "edited/000001.png", "added/000020.png", "sheets/00_in/000000.png"
    for path in map(Path, mine):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    os.mkfifo("pipe.mp4")
    os.link("in.npz", "link.npz")
    before = contents(tmp_path)
    assert cause in evfi(*arguments.split(), "--force", fails=True)
    assert contents(tmp_path) == before


def test_an_output_may_lie_beside_the_inputs_own_files(evfi, tmp_path):
    save(tmp_path / "dataset", simulated())
    for _ in range(2):
        assert "17 frames" in evfi("interpolate", "dataset", "-o", "dataset/fast.npz", "--force")


def write_while(path, kind, mishap, *, force):
    with writing(path, kind, force=force) as write:
        for frame in frames_of(simulated()) * 20:
            write(frame)
        mishap()


@pytest.mark.parametrize(("name", "kind"), [("out", "images"), ("out.bag", "bag"), ("out.mp4", "mp4")])
def test_an_output_that_does_not_read_back_replaces_nothing(tmp_path, name, kind):
    def lose_the_draft():
        for file in tmp_path.glob("**/.evfi-*/**/*.*"):
            file.unlink()
            file.touch()

    save(tmp_path / name, frames_of(simulated(2)))
    before = contents(tmp_path)
    with pytest.raises(EvfiError, match=name):
        write_while(tmp_path / name, kind, lose_the_draft, force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "kind"), [("out", "images"), ("out.npz", "npz")])
def test_what_appears_during_a_run_is_not_replaced(tmp_path, name, kind):
    with pytest.raises(EvfiError, match="already exists"):
        write_while(tmp_path / name, kind, lambda: (tmp_path / name).write_text("mine"), force=False)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize(
    ("wrapper", "signals"),
    [([], [signal.SIGHUP]), (["nohup"], [signal.SIGHUP, signal.SIGTERM])],
    ids=["plain", "nohup"],
)
def test_a_signal_leaves_no_draft(tmp_path, wrapper, signals):
    command = [
        *wrapper,
        sys.executable,
        "-m",
        "evfi_ros",
        "simulate",
        "-o",
        "out",
        "--duration",
        "9999",
        "--size=64x48",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not any(tmp_path.rglob("000002.png")):
                time.sleep(0.05)
            for number in signals:
                process.send_signal(number)
            assert process.wait(60) == 128 + signals[-1]
        finally:
            process.kill()
    assert not contents(tmp_path)
