import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evfi_ros

SOURCES = {
    "made_kernel.py": "from evfi_ros import made_helper\nfrom evfi_ros.compiled import kernel\n"
    "@kernel\ndef answer():\n    return made_helper.twice()\n",
    "made_helper.py": "from evfi_ros.compiled import kernel\nfrom .made_constant import VALUE\n"
    "@kernel\ndef twice():\n    return 2 * VALUE\n",
    "made_constant.py": "VALUE = 1\n",
}
RUN = "from evfi_ros.made_kernel import answer; print(answer(), 'loaded' if answer.stats.cache_hits else 'compiled')"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package, with a kernel that depends on a constant two files away."""
    leftovers = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(evfi_ros.__file__).parent, tmp_path / "evfi_ros", ignore=leftovers)
    for name, text in SOURCES.items():
        (copy / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "EVFI_CACHE"):
        monkeypatch.delenv(name, raising=False)
    return copy


def python(*arguments, **environment):
    command = [sys.executable, "-B", *arguments]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return (result.stderr + result.stdout).strip()


def test_a_kernel_is_compiled_again_only_when_something_that_it_imports_changes(package):
    assert python("-c", RUN) == "2 compiled"
    with (package / "cli/main.py").open("a") as unrelated:
        unrelated.write("# Changed.\n")
    assert python("-c", RUN) == "2 loaded"
    (package / "made_constant.py").write_text("VALUE = 4\n")
    assert python("-c", RUN) == "8 compiled"
    assert len(list(package.rglob("made_kernel.answer*.nbi"))) == 1


def test_a_change_under_a_running_program_leaves_no_stale_kernel(package):
    change = "import evfi_ros.made_constant as m, pathlib; pathlib.Path(m.__file__).write_text('VALUE = 4'); "
    assert python("-c", change + RUN) == "2 compiled"
    assert python("-c", RUN) == "8 compiled"


def test_numbas_own_setting_is_used_and_left_as_it_was(package, tmp_path):
    chosen = str(tmp_path / "mine")
    assert python("-c", f"{RUN}; import numba; print(numba.config.CACHE_DIR)", NUMBA_CACHE_DIR=chosen).endswith(chosen)
    assert list(Path(chosen).rglob("made_kernel.answer*.nbi"))


def test_a_read_only_install_runs_with_or_without_a_home(package, tmp_path):
    # Root ignores permissions, but cannot make a folder where a file is.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    warning, result = python("-c", RUN, HOME=os.devnull).splitlines()
    assert "set EVFI_CACHE" in warning
    assert result == "2 compiled"
    assert python("-c", RUN, HOME=str(tmp_path)) == "2 compiled"
    assert python("-c", RUN, HOME=os.devnull, EVFI_CACHE=str(tmp_path / ".cache/evfi_ros")) == "2 loaded"
