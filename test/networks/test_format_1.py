"""What users stored with release 0.1.0 still opens. Its own files come from the repository's history."""

import sys
from pathlib import Path

import pytest

from evfi_ros import Interpolator
from evfi_ros.evaluation.skip_protocol import evaluate
from evfi_ros.recordings.base import Selection
from evfi_ros.recordings.formats import open_recording

from support.clips import released


@pytest.mark.parametrize("kind", ["safetensors", "onnx"])
@pytest.mark.parametrize(("mode", "skip", "score"), [("interpolate", 3, 40.30), ("predict", 1, 39.43)])
def test_weights_score_what_they_did_with_no_torch(shared, tmp_path, monkeypatch, kind, mode, skip, score):
    weights = released(f"models/realtime{f'.{mode}' * (kind == 'onnx')}.{kind}", tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)
    clip = open_recording(shared / "recordings/emlb_demo01.npz", Selection())
    report = evaluate(Interpolator(weights=weights, mode=mode, factor=1), clip, skip).report()
    assert report["scores"]["realtime"]["psnr"] > score - 0.5


def test_a_checkpoint_goes_on(evfi, tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    from evfi_ros.networks import checkpoints

    old = released("models/realtime.safetensors", tmp_path)
    Path("run").mkdir()
    torch.save({"recipe": {}, "step": 999, "network": load_file(old), "optimizers": [{}]}, "run/checkpoint.pt")
    small = [f"--set={change}" for change in ("side=32", "validation_examples=1", "keep_only_better=false")]
    evfi("train", "--from", "realtime", "-o", "run", *small)
    (before, start), (after, trained) = map(checkpoints.load, (old, Path("run/weights.safetensors")))
    assert (before.format, after.format, after.options) == (1, 2, before.options)
    assert 0 < max((a - b).abs().max() for a, b in zip(start.parameters(), trained.parameters(), strict=True)) < 1e-4
