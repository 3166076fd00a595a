"""Bags whose files are each compressed as a whole. rosbags would unpack them again whenever they are opened."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml
import zstandard

from evfi_ros.recordings.folders import numbered

PACKED = ".zstd"
METADATA = "metadata.yaml"
_ROOT = "rosbag2_bagfile_information"


def _metadata(folder: Path) -> Any:
    return yaml.safe_load((folder / METADATA).read_bytes())


def is_packed(path: Path) -> bool:
    if not (path.is_dir() and numbered(path, (PACKED,))):
        return False
    return not (path / METADATA).exists() or str(_metadata(path)[_ROOT].get("compression_mode")).lower() == "file"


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
    if (path / METADATA).exists():
        metadata = _metadata(path)
        names = [name.removesuffix(PACKED) for name in metadata[_ROOT]["relative_file_paths"]]
        metadata[_ROOT].update(relative_file_paths=names, compression_mode="", compression_format="")
        (folder / METADATA).write_text(yaml.safe_dump(metadata))
