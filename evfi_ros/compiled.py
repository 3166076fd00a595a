"""How every Numba kernel of the package is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, *signatures: Any, **options: Any) -> Function:
    """Compile on first use, keep the result on disk, and release the GIL while running."""
    usual = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}
    compiler = numba.njit(list(signatures) or None, no_cfunc_wrapper=True, **usual | options)  # type: ignore[call-overload]
    return cast("Function", compiler(function))


def lean_kernel(function: Function, *signatures: Any, **options: Any) -> Function:
    """A kernel that allocates nothing. It counts no references, which makes its calls and slices cheaper."""
    return kernel(function, *signatures, _nrt=False, **options)
