import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from evfi_ros import Frame, Interpolator, read
from evfi_ros.recordings.video import read_video

from support.clips import MS, frames_of, save, simulated

WHITES = [1023, 4095, 65535]


def deeper(items, white):
    return [
        Frame(x.t, np.rint(x.image * (white / 255)).astype(np.uint16)) if isinstance(x, Frame) else x for x in items
    ]


def scores_and_video(evfi, path, items):
    save(path, items)
    scores = json.loads(evfi("eval", path, "--json"))["overall"]["scores"]
    evfi("interpolate", path, "-o", path.with_suffix(".mp4"), "--factor", 2)
    return scores, np.array([frame.image for frame in read_video(path.with_suffix(".mp4"))], float)


def assert_all_depths_agree(evfi, folder, items):
    wanted, wanted_video = scores_and_video(evfi, folder / "255.npz", items)
    made = Interpolator(factor=2).run(items)
    exact = np.array([np.atleast_3d(frame.image) for frame in made])
    for white in WHITES:
        scores, video = scores_and_video(evfi, folder / f"{white}.npz", deeper(items, white))
        for method, figures in scores.items():
            assert figures["psnr"] == pytest.approx(wanted[method]["psnr"], abs=0.2)
            assert figures["ssim"] == pytest.approx(wanted[method]["ssim"], abs=0.01), method
        # H.264 turns a rounding into other noise, so each video is held against the 8-bit frames themselves.
        assert np.abs(video - exact).mean() == pytest.approx(np.abs(wanted_video - exact).mean(), rel=0.1)
        assert video.mean(axis=(1, 2, 3)) == pytest.approx(wanted_video.mean(axis=(1, 2, 3)), rel=0.05)


def test_deeper_copies_of_a_real_clip_give_its_scores_and_its_video(evfi, tmp_path, shared):
    assert_all_depths_agree(evfi, tmp_path, list(read(shared / "recordings/emlb_demo01.npz")))


def test_so_do_those_of_a_clip_that_begins_in_the_dark(evfi, tmp_path):
    items = simulated(9, colour=True)
    dark = [replace(x, image=x.image // 8) if isinstance(x, Frame) and x.t < 100 * MS else x for x in items]
    assert_all_depths_agree(evfi, tmp_path, dark)


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize("white", WHITES)
def test_frames_and_confidence_keep_the_cameras_scale(white, mode):
    stream = partial(Interpolator, mode=mode, confidence=True, auto_align=False)
    deep, plain = stream().run(deeper(simulated(), white)), stream().run(simulated())
    for wide, narrow in zip(deep, plain, strict=True):
        assert (wide.white, narrow.white) == (white, 255)
        assert np.abs(wide.image * (255 / white) - narrow.image).mean() < 1
        assert wide.confidence.mean() * 255 / white == pytest.approx(narrow.confidence.mean(), rel=0.05)


def test_white_never_falls_and_a_rise_leaves_still_pixels_alone():
    pictures = np.full((6, 64, 64), 500, np.uint16)
    pictures[:, 0, 0] = 1000, 1030, 1000, 1030, 5000, 1000
    frames = list(Interpolator(factor=2).run(Frame(i * 40 * MS, picture) for i, picture in enumerate(pictures)))
    assert [frame.white for frame in frames] == [1023] + [4095] * 6 + [16383] * 4
    assert all(np.abs(frame.image[32:, 32:] - 500.0).max() <= 1 for frame in frames)


def test_a_given_white_holds(caplog):
    assert {frame.white for frame in Interpolator(white=4095).run(deeper(simulated(), 1023))} == {4095}
    assert {frame.white for frame in Interpolator(white=4095).run(simulated())} == {255}
    assert "clipped" not in caplog.text
    assert len(frames_of(Interpolator(white=1023).run(deeper(simulated(), 4095)))) == 17
    assert caplog.text.count("clipped at white=1023") == 1
