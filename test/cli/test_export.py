from pathlib import Path

import pytest

from evfi_ros.engines.cuda import tensorrt_module


@pytest.mark.parametrize("capability", [87, 0])
def test_an_unknown_capability_names_the_known_ones_and_the_way_for_a_jetson(evfi, capability):
    message = evfi("export", "-o", "rig.engine", "--capability", capability, fails=True)
    assert ("75, 80, 86, 89, 120" if tensorrt_module() == "tensorrt_rtx" else "needs tensorrt-rtx") in message
    assert "compile on the Jetson" in message
    assert not list(Path().iterdir())


@pytest.mark.parametrize("output", [(), ("-o", "rig.onnx")])
def test_a_capability_is_only_for_an_engine_file(evfi, output):
    assert "-o FILE.engine" in evfi("export", *output, "--capability", 86, fails=True)
