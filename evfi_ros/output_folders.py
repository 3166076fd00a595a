"""Writing a folder in the place of an earlier one, and leaving alone whatever someone else has put there."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import check_replaceable, scratch_in

MANIFEST = ".evfi_files.json"  # The size of each file that we wrote.


@contextmanager
def atomic_folder(path: Path, *, force: bool) -> Iterator[Path]:
    """Yield a path to make a folder at. If the block succeeds, its files replace those that we wrote in `path`."""
    check_replaceable(path, force=force)
    _our_files(path)
    # An existing folder may be a mount point or a link, and a rename cannot leave its file system.
    with scratch_in(path if path.is_dir() else path.parent, path) as scratch:
        draft, earlier = scratch / "new" / (path.resolve().name or "output"), scratch / "earlier"
        draft.parent.mkdir()
        yield draft
        with blame(path):
            check_replaceable(path, force=force)
            sizes = _sizes(draft)
            (draft / MANIFEST).write_text(json.dumps({"format": 1, "sizes": sizes}))
            if not path.is_dir():
                _move_all([(path, earlier)] * os.path.lexists(path) + [(draft, path)])
                return
            old, new = _our_files(path, beside=scratch), [*sizes, MANIFEST]
            if taken := [name for name in set(new).difference(old) if os.path.lexists(path / name)]:
                raise EvfiError(f"evfi did not write its {min(taken)}, which even --force does not replace")
            _move_all([(path / name, earlier / name) for name in old] + [(draft / name, path / name) for name in new])
            for folder in {(path / name).parent for name in old}:
                with suppress(OSError):
                    folder.rmdir()  # Only if it is empty.


def _sizes(folder: Path) -> dict[str, int]:
    return {str(file.relative_to(folder)): file.lstat().st_size for file in folder.rglob("*") if not file.is_dir()}


def _our_files(folder: Path, beside: Path | None = None) -> list[str]:
    """Return the files that an earlier run wrote, or refuse a folder that is not such a run's."""
    with blame(folder):
        if not (folder / MANIFEST).exists():
            if folder.is_dir() and any(entry.name != (beside and beside.name) for entry in folder.iterdir()):
                raise EvfiError("is a folder of other files, which even --force does not replace")
            return []
        written, found = json.loads((folder / MANIFEST).read_text())["sizes"], _sizes(folder)
        ours = [name for name in found if name in written]
        if changed := [name for name in ours if found[name] != written[name]]:
            raise EvfiError(f"its {min(changed)} has been changed, so even --force does not replace it")
        return [*ours, MANIFEST]


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all the moves, or none."""
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.rename(source)
        raise
