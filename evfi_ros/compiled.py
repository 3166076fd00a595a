"""How every Numba kernel of the package is compiled."""

import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from evfi_ros.kernel_cache import kernel_folder

Function = TypeVar("Function", bound=Callable[..., Any])
_config: Any = numba.config
_lock = threading.RLock()


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL while running."""
    usual = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}, "no_cfunc_wrapper": True}
    with _lock:
        # Numba reads this setting as it decorates. The user's own functions must find it unchanged.
        chosen = _config.CACHE_DIR
        folder = kernel_folder(inspect.getfile(function), chosen)
        _config.CACHE_DIR = str(folder or "")
        try:
            compiler = numba.njit(**usual | {"cache": bool(folder)} | options)  # type: ignore[call-overload]
            return cast("Function", compiler(function))
        finally:
            _config.CACHE_DIR = chosen
