"""What the shipped weights must achieve on real recordings, which they were not trained on."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from evfi_ros import Events, Interpolator, read
from evfi_ros.evaluation.skip_protocol import evaluate
from evfi_ros.recordings.base import Recording, Selection, merged
from evfi_ros.recordings.formats import open_recording

from support.clips import MS, events_of, frames_of, moved, similarity, simulated

CLIPS = ["davis346_aedat.npz", "emlb_demo01.npz"]
TASKS = {"skip1": ("interpolate", 1), "skip3": ("interpolate", 3), "predict": ("predict", 1)}
FLOORS = {  # In dB.
    "davis346_aedat.npz": {"skip1": 39.65, "skip3": 38.9, "predict": 38.3},
    "emlb_demo01.npz": {"skip1": 41.55, "skip3": 40.2, "predict": 40.0},
}


def score(recording, task, **settings):
    mode, skip = TASKS[task]
    scores = evaluate(Interpolator(factor=1, mode=mode, **settings), recording, skip).report()["scores"]
    return {method: figures["psnr"] for method, figures in scores.items()}


@cache
def clip_score(path, task):
    return score(open_recording(path, Selection()), task)


def lead(shared, clip, task):
    scores = dict(clip_score(shared / "recordings" / clip, task))
    return scores.pop("realtime") - max(scores.values())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("clip", CLIPS)
def test_our_baselines_agree_with_the_reference_and_the_model_beats_them(shared, clip, task):
    reference = runpy.run_path(str(shared / "tools/baselines.py"))
    ours = clip_score(shared / "recordings" / clip, task)
    for method, psnr in reference["scores"](reference["Clip"](shared / "recordings" / clip), task).items():
        assert ours[method] == pytest.approx(psnr, abs=0.4 if method == "integral" else 0.05)
    assert lead(shared, clip, task) > 0
    assert ours["realtime"] > ours.get("blend", ours["hold"]) + 3


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("clip", CLIPS)
def test_no_score_falls_below_its_floor(shared, clip, task):
    assert clip_score(shared / "recordings" / clip, task)["realtime"] >= FLOORS[clip][task]


def recording_of(items):
    recording = Recording(Path("clip"), Selection())
    recording.stored = lambda: iter(items)
    return recording


@pytest.mark.parametrize(
    ("size", "fault"), [((160, 120), {"lag": 25 * MS}), ((160, 120), {"inverted": True}), ((200, 150), {})]
)
def test_the_baselines_get_aligned_events_too(size, fault):
    items = simulated(25, (160, 120))
    spoiled = moved(items, similarity(size, (160, 120), scale=160 / size[0]), size, **fault)
    clean, aligned = (score(recording_of(each), "skip1")["integral"] for each in (items, spoiled))
    as_given = score(recording_of(spoiled), "skip1", auto_align=False)["integral"]
    assert aligned > (as_given + clean) / 2


@pytest.mark.parametrize("task", ["skip3", "predict"])
@pytest.mark.parametrize("fault", ["removed", "misaligned", "noise"])
@pytest.mark.parametrize("clip", CLIPS)
def test_useless_events_do_no_harm(shared, clip, fault, task):
    items, rng = list(read(shared / "recordings" / clip, duration=0.9)), np.random.default_rng(0)
    events = events_of(items)
    spoiled = {
        "removed": Events.none(),
        "misaligned": replace(events, x=(events.x + 40) % 346, y=(events.y + 25) % 260),
        "noise": Events(events.t, *(rng.integers(top, size=len(events)) for top in (346, 260, 2))),
    }[fault]
    scores = score(recording_of(list(merged(iter(frames_of(items)), iter([spoiled])))), task)
    # Two frames cannot show that a pendulum has turned between them, so there following the flow loses to a blend.
    plain = "flow" if (clip, task) == ("emlb_demo01.npz", "skip3") else "hold" if task == "predict" else "blend"
    assert scores["realtime"] >= scores[plain] - 0.05


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_the_least_confident_tenth_holds_half_of_the_error(shared, mode):
    assert np.mean([error_share(shared / "recordings" / clip, mode) for clip in CLIPS]) >= 0.5


def error_share(path, mode):
    items = list(read(path))
    hidden = {frame.t: frame.image for frame in frames_of(items)[3:-1:2]}
    stream, shares = Interpolator(factor=1, mode=mode, confidence=True), []
    for t in hidden:
        stream.request(t)
    for frame in stream.run(item for item in items if isinstance(item, Events) or item.t not in hidden):
        if frame.synthesized:
            error = np.abs(frame.image - hidden[frame.t].astype(float))
            shares.append(
                (error[frame.confidence >= np.percentile(frame.confidence, 90)] ** 2).sum() / (error**2).sum()
            )
            assert 0.5 < frame.confidence.mean() / error.mean() < 2
        else:
            assert not frame.confidence.any()
    return np.mean(shares)
