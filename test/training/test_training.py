import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from evfi_ros import EvfiError, Interpolator
from evfi_ros.recordings.base import Selection
from evfi_ros.stream.models import MODELS
from evfi_ros.stream.settings import Settings
from evfi_ros.training.recipe import load_recipe

from support.clips import MS, events_of, frames_of, moved, save, simulated

torch = pytest.importorskip("torch")
from safetensors.torch import load_file  # noqa: E402

from evfi_ros.training import loop, recorded  # noqa: E402
from evfi_ros.training.batches import Tensorised, batches  # noqa: E402
from evfi_ros.training.generated import GeneratedScenes  # noqa: E402
from evfi_ros.training.update import Updater  # noqa: E402

RECIPES = ["realtime", "finetune", "evfia", "evfia_any_time", "evfia_narrow"]
RECIPES += ["cbmnet_flow", "cbmnet_synthesis", "cbmnet_narrow"]
SMALL = {"side": 32, "batch": 2, "reuse": 1, "pool": 0, "validation_examples": 1}
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--standalone",
    "--local-addr=127.0.0.1",
]
ON_CPU = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def flags(**changes):
    return [f"--set={name}={value}" for name, value in (SMALL | changes).items()]


def command(folder, clip, launcher=(sys.executable,), **changes):
    return [*launcher, "-m", "evfi_ros", "train", clip, "-o", folder, *flags(**changes)]


@pytest.fixture
def clip(tmp_path):
    return save(tmp_path / "clip.npz", simulated(24))


@pytest.mark.parametrize("name", RECIPES)
def test_every_parameter_meant_to_train_gets_a_gradient_and_no_other_changes(name):
    recipe = load_recipe(name, SMALL | {"side": 64})
    network, device = loop.first_weights(recipe, None).train(), torch.device("cpu")
    before = {key: x.clone() for key, x in network.state_dict().items()}
    models = [MODELS[recipe.model](mode, network.options()) for mode in recipe.modes]
    batch = next(batches(Tensorised(GeneratedScenes(recipe), models), recipe, 0, device, 0, 0, 1))
    update = Updater(network, recipe, device, 1)
    # A guided network's last layers start at zero, and pass nothing back until they have moved.
    for _ in range(1 + recipe.options.get("guided", False)):
        update(batch, 1e-3)
    trained = [key for key, x in network.named_parameters() if x.grad is not None and x.grad.any()]
    assert trained == [key for key in before if key.startswith(recipe.trains)]
    assert trained == [key for key, x in network.state_dict().items() if not torch.equal(x, before[key])]


def test_two_processes_give_the_update_of_one(tmp_path, clip):
    for name, launcher in (("one", [sys.executable]), ("two", TORCHRUN)):
        subprocess.run(command(tmp_path / name, clip, launcher, steps=1, batch=4), check=True, env=ON_CPU)
    first = loop.first_weights(load_recipe("realtime", {}), None).state_dict()
    weights = [load_file(tmp_path / name / loop.WEIGHTS) for name in ("one", "two")]
    one, two = (torch.cat([(each[key] - first[key]).flatten() for key in first]) for each in weights)
    assert (one - two).norm() < 0.01 * one.norm()


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path, clip):
    changes = {"steps": 14, "check_every": 4, "reuse": 2, "pool": 6}
    subprocess.run(command(tmp_path / "unbroken", clip, **changes), check=True, env=ON_CPU)
    with subprocess.Popen(command(tmp_path / "killed", clip, **changes), env=ON_CPU) as process:
        while process.poll() is None and not (tmp_path / "killed" / loop.CHECKPOINT).exists():
            time.sleep(0.01)
        process.kill()
    assert torch.load(tmp_path / "killed" / loop.CHECKPOINT)["step"] < 14
    subprocess.run(command(tmp_path / "killed", clip, **changes), check=True, env=ON_CPU)
    assert (tmp_path / "killed" / loop.WEIGHTS).read_bytes() == (tmp_path / "unbroken" / loop.WEIGHTS).read_bytes()
    assert any((tmp_path / "killed").glob("events.out.tfevents*"))


def test_eval_under_torchrun_gives_the_report_of_one_process(evfi, tmp_path, clip):
    other = save(tmp_path / "other.npz", simulated(7, seed=3))
    arguments = ["eval", clip, other, "--json", "--backend", "onnxruntime", "--threads", "1"]
    shared_out = subprocess.run([*TORCHRUN, "-m", "evfi_ros", *arguments], check=True, env=ON_CPU, capture_output=True)
    assert json.loads(shared_out.stdout) == json.loads(evfi(*arguments))


def test_trained_weights_go_straight_into_the_stream(evfi, clip):
    evfi("train", clip, "--recipe", "evfia_any_time", *flags(steps=1))
    stream = Interpolator(weights="runs/evfia_any_time/weights.safetensors", factor=3, backend="torch")
    assert stream.renderer.weights.label.options == {"attention": True, "any_time": True}
    assert len(list(stream.run(simulated(3, (40, 24))))) == 7
    assert "another side" in evfi("train", clip, "--recipe", "evfia_any_time", *flags(steps=1, side=40), fails=True)


def test_weights_that_go_on_from_the_shipped_evfia_need_no_export(evfi, clip, monkeypatch):
    evfi("train", clip, "--recipe", "evfia_narrow", "--from", "evfia", *flags(steps=1))
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    tuned, shipped = (
        list(Interpolator(factor=2, backend="onnxruntime", **settings).run(simulated(2)))[1].image.astype(float)
        for settings in ({"weights": "runs/evfia_narrow/weights.safetensors"}, {"model": "evfia"})
    )
    assert 0 < np.abs(tuned - shipped).mean() < 5


def test_fine_tuning_that_makes_things_worse_writes_no_weights(evfi, tmp_path, clip):
    report = evfi("train", clip, "--from", "realtime", *flags(steps=2, learning_rate=0.3, validation_examples=8))
    assert "no weights were written" in report
    assert not (tmp_path / "runs/finetune" / loop.WEIGHTS).exists()


def test_a_generated_example_depends_on_the_seed_and_its_number_alone():
    def example(index, **changes):
        return Tensorised(GeneratedScenes(load_recipe("realtime", SMALL | changes)), [MODELS["realtime"]()])[index][
            "interpolate/truth"
        ]

    assert np.array_equal(example(3), example(3))
    assert not np.array_equal(example(3), example(4))
    assert not np.array_equal(example(3), example(3, seed=1))


def test_recipes_as_people_save_them(tmp_path):
    text = "model: evfia\nloss: l1\noptimizer: adamax\nlearning_rate: 8e-4\nbatch: 6\nside: 64\n"
    text += "options:\n\tattention: yes\n"
    (tmp_path / "a.yaml").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    recipe = load_recipe(str(tmp_path / "a.yaml"), {})
    assert (recipe.learning_rate, recipe.options) == (0.0008, {"attention": True})
    for extra, cause in (("batch: 2", "gives batch twice"), ("bacth: 2", "no setting called bacth")):
        (tmp_path / "a.yaml").write_text(text + extra)
        with pytest.raises(EvfiError, match=f"a.yaml: .*{cause}"):
            load_recipe(str(tmp_path / "a.yaml"), {})


@pytest.mark.gpu
def test_a_recorded_update_learns_what_a_plain_one_does():
    recipe, losses = load_recipe("realtime", SMALL | {"side": 64, "mixed_precision": False}), []
    for device in map(torch.device, ("cpu", "cuda")):
        network = loop.first_weights(recipe, None).to(device).train()
        dataset = Tensorised(GeneratedScenes(recipe), [MODELS["realtime"](mode) for mode in recipe.modes])
        batch, update = next(batches(dataset, recipe, 0, device, 0, 0, 1)), Updater(network, recipe, device, 1)
        losses.append([float(update(batch, 2e-4 * (step % 2))) for step in range(10)])
    np.testing.assert_allclose(*losses, atol=0.1 * (losses[0][0] - losses[0][-1]))


@pytest.mark.parametrize(("mode", "lag", "shift"), [("interpolate", 8, 8), ("predict", 5, 5), ("predict", 25, 25)])
def test_fine_tuning_sees_events_as_late_as_the_stream_will(tmp_path, mode, lag, shift):
    def first_events(late, **changes):
        items = moved(simulated(24), np.eye(3), (96, 64), lag=late * MS)
        path = save(tmp_path / f"{late}-{len(changes)}.npz", items)
        parts = recorded.whole(recorded.open_sequences([path], Selection(), Settings(), tmp_path))
        clips = recorded.RecordedClips(parts, load_recipe("finetune", changes), 0)
        (example,) = clips.examples(3, [MODELS["realtime"](mode)])
        events = example.events.between(example.keyframes[0].t, example.truth.t)
        return np.bincount(events.x, 2.0 * events.p - 1, 160)

    aligned = first_events(lag)
    misses = {late: np.abs(aligned - first_events(late, auto_align=False)).mean() for late in (-8, 0, 5, 12, 25)}
    assert min(misses, key=misses.get) == lag - shift


def test_each_run_of_a_recording_with_a_wrong_stamp_is_a_sequence(tmp_path):
    frames, events = frames_of(simulated(9)), events_of(simulated(9))
    stamps = [0 if index == 4 else 10**12 + frame.t for index, frame in enumerate(frames)]
    columns = dict(zip("txyp", events.columns, strict=True)) | {"t": events.t + 10**12}
    np.savez(tmp_path / "in.npz", frames=[frame.image for frame in frames], frame_t=stamps, **columns)
    first, *_, last = recorded.open_sequences([tmp_path / "in.npz"], Selection(), Settings(), tmp_path)
    assert (list(first.times), list(last.times)) == (stamps[:4], stamps[5:])
    assert len(last.events(0)) == len(events.between(frames[5].t, frames[6].t))


def test_weights_that_no_run_can_go_on_from_are_not_replaced(evfi, tmp_path):
    (own := tmp_path / "weights.safetensors").write_text("mine")
    assert "choose a new output folder" in evfi("train", "-o", tmp_path, fails=True)
    assert own.read_text() == "mine"
