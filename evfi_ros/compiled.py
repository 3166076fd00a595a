"""How every Numba kernel of the package is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, keep the result on disk, and release the GIL while running."""
    fast_math = {"contract", "arcp", "nsz"}
    return cast("_Function", numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=fast_math)(function))
