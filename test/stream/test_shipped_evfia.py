"""`model=evfia` with no weights given."""

import logging
import sys

import cv2
import numpy as np
import pytest

from evfi_ros import Events, Interpolator
from evfi_ros.engines import backends
from evfi_ros.engines.base import compare
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.evaluation.skip_protocol import evaluate
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import open_recording
from evfi_ros.shipped import MODELS
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings

from support.clips import frames_of, rebuilt_psnr, save, simulated


def lead_over_blend(path, skip, **selection):
    report = evaluate(
        Interpolator(model="evfia", factor=1), open_recording(path, Selection(**selection)), skip
    ).report()
    return report["scores"]["evfia"]["psnr"] - report["scores"]["blend"]["psnr"]


@pytest.mark.parametrize(("size", "colour"), [((75, 50), False), ((48, 61), True)])
def test_it_needs_no_torch_for_any_size_or_time_and_says_whose_it_is(tmp_path, monkeypatch, caplog, size, colour):
    monkeypatch.setitem(sys.modules, "torch", None)
    clip = save(tmp_path / "clip.npz", simulated(10, size, colour=colour))
    with caplog.at_level(logging.INFO):
        assert lead_over_blend(clip, skip=2) > 5
    assert "not the paper's" in caplog.text


def test_quality_on_the_real_clips(shared):
    """The start of each, since a frame takes a second."""
    clips = ("davis346_aedat.npz", "emlb_demo01.npz")
    leads = [lead_over_blend(shared / "recordings" / clip, skip=1, duration=0.2) for clip in clips]
    assert min(leads) > 3
    assert np.mean(leads) > 5


def test_events_that_mean_nothing_are_no_worse_than_a_blend():
    frames, rng = frames_of(simulated(7)), np.random.default_rng(0)
    noise = Events(np.sort(rng.integers(frames[-1].t, size=30_000)), *rng.integers([96, 64, 2], size=(30_000, 3)).T)
    blends = [cv2.addWeighted(frames[i - 1].image, 0.5, frames[i + 1].image, 0.5, 0) for i in (1, 3, 5)]
    assert np.mean(rebuilt_psnr([noise, *frames], model="evfia")) > np.mean(list(map(psnr, blends, frames[1::2])))


def test_the_shipped_graph_is_the_shipped_weights():
    pytest.importorskip("torch")
    for size, colour in (((3, 1), False), ((33, 70), True)):
        graph, weights = (
            Renderer(Settings(weights=MODELS / name)).engines.spec(size, colour=colour)
            for name in ("evfia.onnx", "evfia.safetensors")
        )
        assert compare(backends.onnxruntime_cpu(graph), backends.torch_eager(weights), graph.probe) < 1e-5
