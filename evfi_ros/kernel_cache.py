"""Where compiled kernels are kept.

Numba watches only a kernel's own file, though constants and kernels from other files are compiled into it. So each
file's kernels get a folder named after every source file of the package that it imports, directly or not.
"""

import ast
import hashlib
import logging
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from evfi_ros.files import cache_folder

_log = logging.getLogger(__name__)
_THIS = Path(__file__).resolve()
_PACKAGE = _THIS.parent
_STARTED = time.time()


@cache
def kernel_folder(file: str, chosen: str) -> Path | None:
    """Return a writable folder for the kernels in `file`, if there is one. `chosen` is the user's NUMBA_CACHE_DIR."""
    source = Path(file).resolve()
    sources = sorted(_sources(source))
    # A file that changed while we ran may not be what was imported. Later times come from a clock that is not yet set.
    if any(_STARTED < path.stat().st_mtime <= time.time() for path in sources):
        return None
    name = Path(f"{source.stem}-{_digest(bytes(source))}", _digest(*(path.read_bytes() for path in sources)))
    for place in _places(chosen):
        with suppress(OSError):
            return _prepared(place / "kernels" / name)
    _warn_once()
    return None


def _places(chosen: str) -> Iterator[Path]:
    if chosen:
        yield Path(chosen)
    yield _PACKAGE / "__pycache__"
    with suppress(RuntimeError):  # A user with no home, as in some containers.
        yield cache_folder()


def _prepared(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    for outdated in set(folder.parent.iterdir()) - {folder}:
        shutil.rmtree(outdated, ignore_errors=True)
    return folder


@cache
def _warn_once() -> None:
    _log.warning("kernels are compiled at every start, as no cache can be written; set EVFI_CACHE to a folder")


def _digest(*contents: bytes) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]


def _sources(source: Path) -> set[Path]:
    found, waiting = {source}, [source]
    while waiting:
        new = _imports(waiting.pop()) - found - {_THIS}  # Nothing here ends up in a kernel.
        found |= new
        waiting += new
    return found


@cache
def _imports(source: Path) -> set[Path]:
    files = set()
    for statement in _statements(ast.parse(source.read_bytes())):
        if isinstance(statement, ast.Import):
            files |= {_file(_PACKAGE.parent, alias.name) for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom):
            root = source.parents[statement.level - 1] if statement.level else _PACKAGE.parent
            module = statement.module or ""
            files |= {_file(root, f"{module}.{alias.name}") or _file(root, module) for alias in statement.names}
    return {file for file in files if file}


def _statements(parent: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(parent):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _file(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    if not path.is_relative_to(_PACKAGE):
        return None
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)
