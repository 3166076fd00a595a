"""Work on threads that, unlike a pool's, do not hold up Ctrl-C."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_NAME = "evfi background"
_PATIENCE = 1.0


def in_background(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name=_NAME, daemon=True).start()
    return future


def finish_or_exit() -> None:
    """Python's own exit aborts the process if it finds a thread inside a C++ library, so long work is cut short."""
    for thread in (thread for thread in threading.enumerate() if thread.name == _NAME):
        thread.join(_PATIENCE)
        if thread.is_alive():
            os._exit(0)
