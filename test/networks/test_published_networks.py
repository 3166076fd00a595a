import os

import numpy as np
import pytest

from evfi_ros import EvfiError, Interpolator
from evfi_ros.stream.interval import Interval
from evfi_ros.stream.models import MODELS

from support.clips import simulated

torch = pytest.importorskip("torch")
from evfi_ros.networks import checkpoints  # noqa: E402

NAMES = ["evfia", "cbmnet", "cbmnet_large"]


def streamed(case, **settings):
    stream = Interpolator(weights=case["weights"], auto_align=False, **{"factor": 1} | settings)
    stream.request(int(case["at"]))
    return list(stream.run([case["events"], *case["keyframes"]]))


@pytest.mark.parametrize("name", NAMES)
def test_the_output_matches_the_authors(oracle, name):
    case = oracle(name)
    label, network = checkpoints.load(case["weights"])
    model, around = MODELS[label.model](), (Interval(case["keyframes"]), case["events"])
    feed = model.shared_inputs(*around) | model.frame_inputs(*around, int(case["at"]))
    with torch.no_grad():
        made = network({key: torch.from_numpy(x) for key, x in feed.items()})["image"][0].numpy()
    error = np.abs(made[:, : case["output"].shape[1], : case["output"].shape[2]] - case["output"])
    assert label.model == name
    assert error.mean() < 2e-5
    assert error.max() < (2e-2 if name == "evfia" else 5e-4)


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
@pytest.mark.parametrize("name", NAMES)
def test_so_does_the_stream_on_each_backend(oracle, name, backend):
    case = oracle(name)
    (made,) = (frame for frame in streamed(case, backend=backend) if frame.synthesized)
    wanted = np.rint(255 * case["output"].clip(0, 1)).transpose(1, 2, 0)
    assert made.t == case["at"]
    assert (np.abs(made.image - wanted) <= 1).mean() >= 0.999


def test_the_authors_evfia_halves_and_refuses_other_times(oracle):
    case = oracle("evfia")
    by_factor = {factor: streamed(case, factor=factor, backend="torch") for factor in (None, 4, 8)}
    assert [len(frames) for frames in by_factor.values()] == [7, 13, 25]
    for half, quarter, eighth in zip(by_factor[None], by_factor[4][::2], by_factor[8][::4], strict=True):
        np.testing.assert_array_equal(half.image, quarter.image)
        np.testing.assert_array_equal(half.image, eighth.image)
    for settings in ({"factor": 3}, {"rate": 100}):
        with pytest.raises(EvfiError, match="only the midpoint"):
            Interpolator(weights=case["weights"], **settings)
    with pytest.raises(EvfiError, match="only the midpoint"):
        streamed(case | {"at": case["at"] + (case["at"] - case["frame_t"][1]) // 8}, backend="torch")


@pytest.mark.parametrize("wrapper", [None, "state_dict", "model_state_dict"])
def test_every_layout_of_checkpoint_loads(oracle, tmp_path, wrapper):
    state = {key.removeprefix("module."): x for key, x in torch.load(oracle("evfia")["weights"])["state_dict"].items()}
    torch.save({wrapper: state, "epoch": 1} if wrapper else state, tmp_path / "weights.pth")
    assert torch.equal(
        checkpoints.load(tmp_path / "weights.pth")[1].encoders[2].lift.weight, state["smooth.0.conv.0.weight"]
    )


def test_a_checkpoint_that_does_not_fit_names_its_keys(oracle, tmp_path):
    state = torch.load(oracle("evfia")["weights"])["state_dict"]
    del state["module.smooth.1.conv1.bias"]
    state |= {"module.extra.weight": torch.ones(1), "module.predict.ModuleBeta.5.bias": torch.ones(3)}
    torch.save(state, tmp_path / "odd.pth")
    with pytest.raises(EvfiError, match=r"odd.pth: .*1 missing.*extra.weight.*shape \(predict.ModuleBeta.5.bias"):
        Interpolator(weights=tmp_path / "odd.pth")
    with pytest.raises(EvfiError, match="holds evfia, not cbmnet"):
        Interpolator(model="cbmnet", weights=oracle("evfia")["weights"])
    with pytest.raises(EvfiError, match="cannot predict"):
        Interpolator(mode="predict", weights=oracle("evfia")["weights"])


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors", "a.onnx"])
@pytest.mark.parametrize("content", [b"", b"<html>Download quota exceeded</html>"])
def test_a_file_that_holds_no_weights_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EvfiError, match=name):
        Interpolator(weights=tmp_path / name)


def test_loading_a_checkpoint_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "odd.pth")
    with pytest.raises(EvfiError, match="would run code"):
        Interpolator(weights=tmp_path / "odd.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "width"), [("evfia", 16), ("cbmnet", 8), ("cbmnet_large", 8)])
def test_a_narrow_network_is_stored_with_its_width(tmp_path, name, width):
    narrow, full = (checkpoints.build(name, options) for options in ({"width": width}, {}))
    assert sum(map(torch.numel, narrow.parameters())) < sum(map(torch.numel, full.parameters())) / 6
    checkpoints.store(path := tmp_path / "narrow.safetensors", name, narrow)
    frames = list(Interpolator(weights=path, factor=2, backend="torch").run(simulated(2, (40, 24))))
    assert [frame.synthesized for frame in frames] == [False, True, False]
    for wrong in (0, width + 1, "16", 16.0, 10**6):
        with pytest.raises(EvfiError, match="width must be a multiple"):
            checkpoints.build(name, {"width": wrong})


@pytest.mark.parametrize("name", ["cbmnet", "cbmnet_large"])
def test_a_network_never_runs_on_random_weights(name):
    with pytest.raises(EvfiError, match=r"needs weights.*https://github\.com/"):
        Interpolator(model=name)
