"""What tests skip without. `EVFI_TEST_NEEDS` names those that a run must have, so that none skips unnoticed."""

import importlib
import os
import subprocess
from pathlib import Path

RELEASE = "4d642e4"  # The commit of 0.1.0.


def data_folder():
    """Return the folder of real recordings and reference outputs, which is not part of the project."""
    return Path(os.environ.get("EVFI_TEST_DATA", Path(__file__).parents[3] / "shared"))


def lack(need):
    """Return why `data`, `history` or a module of that name is not there, or None if it is."""
    if need == "data":
        return None if data_folder().is_dir() else f"no reference data in {data_folder()}"
    if need == "history":
        found = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=Path(__file__).parent, capture_output=True)
        return "the repository's history is not there" if found.returncode else None
    try:
        importlib.import_module(need)
    except ImportError as error:
        return f"{need} cannot be imported: {error}"
    return None
