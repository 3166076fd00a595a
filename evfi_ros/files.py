"""Writing files so that a failure leaves nothing behind, and reading text as people really save it."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from evfi_ros.errors import EvfiError, blame

_LARGEST_TEXT = 1 << 20
_SEPARATORS = str.maketrans(',;"', "   ")
_STARTS_WITH_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.eE+-]*(\s|$)")


@contextmanager
def atomic(path: Path, *, force: bool = True) -> Iterator[Path]:
    """Yield a path of the same name to write a file to; it becomes `path` if the block succeeds."""
    if path.is_dir():
        raise EvfiError(f"{path}: is a folder, which even --force does not replace with a file")
    check_replaceable(path, force=force)
    with scratch_in(path.parent, path) as scratch:
        yield scratch / path.name
        with blame(path):
            check_replaceable(path, force=force)  # Another program may have made it since.
            (scratch / path.name).replace(path)


def check_replaceable(path: Path, *, force: bool) -> None:
    with blame(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise EvfiError("is neither a file nor a folder")
        if os.path.lexists(path) and not force:
            raise EvfiError("already exists; pass --force to replace it")


@contextmanager
def scratch_in(folder: Path, output: Path) -> Iterator[Path]:
    with blame(output):
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".evfi-", dir=folder)
    with scratch:
        yield Path(scratch.name)


def protect_inputs(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of `inputs` under any name, or a folder that holds one."""
    with blame(output):
        if output.exists():
            place = output.resolve()
            if any(each.exists() and (each.samefile(output) or place in each.resolve().parents) for each in inputs):
                raise EvfiError("writing there would replace the input")


def numbered(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return a folder's files in the order of their numbers, so that 10 comes after 9."""
    files = [path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes]
    return sorted(files, key=lambda path: [part.zfill(20) for part in re.split(r"(\d+)", path.name)])


def cache_folder() -> Path:
    """Return the lasting folder for exported graphs and compiled engines."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evfi_ros")
    return Path(os.environ.get("EVFI_CACHE") or default)


def read_text(path: Path) -> str:
    with blame(path):
        if path.stat().st_size > _LARGEST_TEXT:
            raise EvfiError(f"is larger than the limit of {_LARGEST_TEXT >> 20} MB for a settings or calibration file")
        return unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig")).replace("\N{MINUS SIGN}", "-")


def table_rows(lines: Iterable[str]) -> Iterator[str]:
    """Yield a table's rows with blanks between the values, and without its header, comments and empty rows."""
    # Where semicolons or tabs part the values, a comma is a decimal comma.
    plain = ((line.replace(",", ".") if ";" in line or "\t" in line else line).translate(_SEPARATORS) for line in lines)
    body = itertools.dropwhile(lambda line: not _STARTS_WITH_NUMBER.match(line), plain)
    return (line for line in body if line.strip() and not line.lstrip().startswith("#"))


class _Loader(yaml.SafeLoader):
    """Reads OpenCV's matrices as plain mappings, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            raise EvfiError(f"gives {repeated[0]} twice")
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _Loader.construct_yaml_map)  # type: ignore[type-var]


def parse_yaml(text: str) -> Any:
    # OpenCV's first line is not valid YAML, and neither are the tabs that editors indent with.
    return yaml.load(text.removeprefix("%YAML:1.0").expandtabs(2), _Loader)


def read_yaml(path: Path) -> Any:
    with blame(path):
        return parse_yaml(read_text(path))
