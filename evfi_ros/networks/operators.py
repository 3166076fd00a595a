"""Marking a function as a pixel operator, which a backend may run with a kernel of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps

from torch import Tensor

from evfi_ros.networks.base import Tensors

Operator = Callable[..., tuple[Tensor, ...]]
_calls: ContextVar[Tensors | None] = ContextVar("calls", default=None)


def pixel_operator(function: Operator) -> Operator:
    """The function takes and returns tensors only. It is the definition that its kernel is tested against."""

    @wraps(function)
    def marked(*inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = function(*(x.float() for x in inputs))
        if (calls := _calls.get()) is not None:
            call = f"{function.__name__}.{len(calls)}"
            calls |= {f"{call}.in.{index}": x.clone() for index, x in enumerate(inputs)}
            calls |= {f"{call}.out.{index}": x for index, x in enumerate(outputs)}
        return outputs

    return marked


@contextmanager
def recorded_calls() -> Iterator[Tensors]:
    """Collect what goes into and comes out of each call, as `operator.call.in.index` and `operator.call.out.index`."""
    calls: Tensors = {}
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)
