"""Bags whose files are each compressed as a whole. rosbags would unpack them again whenever they are opened."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
import zstandard

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import numbered

PACKED = ".zstd"
METADATA = "metadata.yaml"
_ROOT = "rosbag2_bagfile_information"


def _metadata(folder: Path) -> dict[str, Any] | None:
    """Return it with the unpacked files' names, or nothing if it is missing or damaged: the files do without it."""
    with suppress(EvfiError), blame(folder):
        metadata = yaml.safe_load((folder / METADATA).read_bytes())[_ROOT]
        names = [name.removesuffix(PACKED) for name in metadata["relative_file_paths"]]
        return metadata | {"relative_file_paths": names}
    return None


def is_packed(path: Path) -> bool:
    if not (path.is_dir() and numbered(path, (PACKED,))):
        return False
    metadata = _metadata(path)
    return metadata is None or str(metadata.get("compression_mode")).lower() == "file"


def unpack(path: Path, files: list[Path], folder: Path) -> None:
    """Make `folder` the bag at `path`, without the compression."""
    # Playing such a bag leaves unpacked copies in it, and a recorder that is killed leaves its last file unpacked.
    for file in sorted(files, key=lambda file: file.suffix != PACKED):
        plain = folder / file.name.removesuffix(PACKED)
        if file.suffix == PACKED:
            with file.open("rb") as source, plain.open("wb") as target:
                zstandard.ZstdDecompressor().copy_stream(source, target)
        elif not plain.exists():
            plain.symlink_to(file.absolute())
    if metadata := _metadata(path):
        metadata.update(compression_mode="", compression_format="")
        (folder / METADATA).write_text(yaml.safe_dump({_ROOT: metadata}))
