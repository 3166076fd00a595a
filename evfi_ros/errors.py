"""The errors that a user can act on."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from pydantic import ValidationError


class EvfiError(ValueError):
    """Bad input or a missing dependency. The message names the cause, in one line."""


class BrokenMessageError(EvfiError):
    """One packet or image cannot be used. The stream around it can go on."""


class UndecidedError(EvfiError):
    """A recording can be read only when `option` is given: as one of the `choices`, or else as `hint` says."""

    def __init__(self, cause: str, option: str, choices: Sequence[str] = (), hint: str = "") -> None:
        super().__init__(cause, option, choices, hint)
        self.cause, self.option, self.choices, self.hint = cause, option, choices, hint
        self.flag = f"--{option.replace('_', '-')}"

    def __str__(self) -> str:
        return f"{self.cause}; pass {self.flag} {self.hint or 'with one of ' + ', '.join(self.choices)}"


def undecided_cause(error: BaseException | None) -> UndecidedError | None:
    """Return the error itself, or the one that `blame` made it from."""
    return error if error is None or isinstance(error, UndecidedError) else undecided_cause(error.__cause__)


def one_line(error: BaseException) -> str:
    """Return a library's complaint as one short line."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split())[:400] or type(error).__name__


@contextmanager
def blame(subject: object, kind: type[EvfiError] = EvfiError) -> Iterator[None]:
    """Turn whatever a library raises over `subject`, usually a file, into an error that names it."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, EvfiError) else one_line(error)
        raise kind(cause if cause.startswith(str(subject)) else f"{subject}: {cause}") from error


@contextmanager
def explained() -> Iterator[None]:
    """Turn pydantic's report on bad values into one line."""
    try:
        yield
    except ValidationError as error:
        raise EvfiError(describe_invalid(error)) from None


def describe_invalid(error: ValidationError) -> str:
    return "; ".join(map(_describe, error.errors()))


def _describe(fault: Mapping[str, Any]) -> str:
    name, cause = ".".join(map(str, fault["loc"])), str(fault["msg"]).removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        return f"there is no setting called {name}"
    if fault["type"] == "missing":
        return f"{name} is missing"
    return f"{name}={fault['input']!r}: {cause[0].lower()}{cause[1:]}" if name else cause


def install_hint(extra: str) -> str:
    return f'run pip install ".[{extra}]" in the evfi_ros folder'


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EvfiError(f"{purpose} needs {module}: {install_hint(extra)}") from error
