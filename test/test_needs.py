import os
import subprocess
import sys
from pathlib import Path

import pytest

WITH_DATA = "test/events/test_ring_and_voxels.py"


@pytest.mark.parametrize(
    ("needs", "code", "said"),
    [("", 0, "1 skipped"), ("numpy data", 4, "no reference data")],
)
def test_without_the_data_a_ci_run_skips_unless_it_was_told_to_have_it(tmp_path, needs, code, said):
    environment = os.environ | {"CI": "true", "EVFI_TEST_DATA": str(tmp_path / "none"), "EVFI_TEST_NEEDS": needs}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", WITH_DATA, "-k", "evfia"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert result.returncode == code
    assert said in result.stdout + result.stderr
