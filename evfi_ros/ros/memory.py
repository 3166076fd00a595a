"""Giving freed memory back. Left alone, glibc keeps tens of megabytes for each thread after a burst."""

import ctypes

_GLIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Call it before any thread starts: only the first heap can be trimmed whole."""
    _GLIBC.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    _GLIBC.malloc_trim(0)
