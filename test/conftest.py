import json
import logging
import os
import runpy

import numpy as np
import pytest
from hypothesis import settings

from evfi_ros import Events, Frame
from evfi_ros.cli.main import main
from evfi_ros.engines.cuda import has_gpu

from support.needs import data_folder, lack

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_sessionstart():
    if lacking := list(filter(None, map(lack, os.environ.get("EVFI_TEST_NEEDS", "").split()))):
        raise pytest.UsageError(f"EVFI_TEST_NEEDS is not met: {'; '.join(lacking)}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["EVFI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def evfi(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns what it printed or its one line of error."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("evfi_ros")
    monkeypatch.setattr(log, "handlers", [])

    def run(*arguments, fails=False):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            if not fails:
                raise
            message = stop.code
        else:
            assert not fails
            return capsys.readouterr().out
        assert message.startswith("evfi: ")
        assert "\n" not in message
        return message

    yield run
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def shared():
    if reason := lack("data"):
        pytest.skip(reason)
    return data_folder()


@pytest.fixture(scope="session")
def oracle(shared, tmp_path_factory):
    """Returns a network's reference case, with its weights saved as the authors save them."""
    torch = pytest.importorskip("torch")
    fill_weights = runpy.run_path(str(shared / "oracle/fill_weights.py"))["fill_weights"]
    folder = tmp_path_factory.mktemp("oracle")

    def case(name):
        data = dict(np.load(shared / f"oracle/{name}.npz"))
        path = folder / f"{name}.pth"
        if not path.exists():
            weights = fill_weights(json.loads((shared / f"oracle/{name}.keys.json").read_text()), int(data["seed"]))
            state = {f"module.{key}": torch.from_numpy(x) for key, x in weights.items()}
            torch.save({"state_dict": state, "epoch": 3, "lr": 1e-4}, path)
        keyframes = [Frame(t, image) for t, image in zip(data["frame_t"], data["frames"], strict=True)]
        return data | {"weights": path, "keyframes": keyframes, "events": Events(*(data[key] for key in "txyp"))}

    return case
