"""Keeping what is slow to make, such as graphs and engines, from one start to the next."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from typing import TypeVar

from evfi_ros.errors import EvfiError, blame
from evfi_ros.files import atomic, cache_folder

_log = logging.getLogger(__name__)
Thing = TypeVar("Thing")


def cache_key(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return digest.hexdigest()[:32]


def keep(name: str, content: bytes) -> None:
    path = cache_folder() / name
    try:
        with atomic(path) as draft, blame(path):
            draft.write_bytes(content)
    except EvfiError as error:
        _log.warning("not cached: %s", error)  # A full or read-only disk only costs time at the next start.


def kept(name: str) -> bytes:
    """Return the file of that name, or nothing if it cannot be read."""
    try:
        return (cache_folder() / name).read_bytes()
    except OSError:
        return b""


def cached(name: str, make: Callable[[], bytes], load: Callable[[bytes], Thing]) -> Thing:
    """Load the file of that name, making it first if it is missing or damaged."""
    if content := kept(name):
        try:
            with blame(cache_folder() / name):
                return load(content)
        except EvfiError as error:
            _log.warning("%s; making it again", error)
    keep(name, content := make())
    return load(content)
