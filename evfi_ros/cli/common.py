"""Flags and terminal output that several commands share."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import Parameter
from rich.console import Console
from rich.progress import Progress, TextColumn
from rich.table import Table

from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.stream.settings import OF_THE_RENDERER, Settings
from evfi_ros.white import white_throughout

# File and topic names are never read as markup.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def flags(*names: str) -> Parameter:
    """Offer only these settings, so that a command refuses those that it would ignore."""
    return Parameter(name="*", group="Settings", parse=f"^({'|'.join(('settings', *names))})$")


def flags_without(*names: str) -> Parameter:
    return flags(*(name for name in Settings.model_fields if name not in names))


SettingFlags = Annotated[Settings, flags(*OF_THE_RENDERER)]  # For a command that needs a network but no stream.
SelectionFlags = Annotated[Selection, Parameter(name="*", group="Reading")]
Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Colour = Annotated[bool, Parameter(name=["--colour", "--color"], negative=())]
Switch = Annotated[bool, Parameter(negative=())]
DEFAULTS, EVERYTHING = Settings(), Selection()

_Thing = TypeVar("_Thing")


class Logs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        messages.print(f"{'warning: ' * warning}{record.getMessage()}", style="yellow" if warning else "dim")


def with_progress(things: Iterable[_Thing], label: str, total: int | Recording | None) -> Iterator[_Thing]:
    """Pass `things` on while a bar shows how far a count, or the reading of a recording, has got."""
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(
        *columns, console=messages, transient=True, redirect_stdout=False, disable=not messages.is_terminal
    ) as bar:
        task = bar.add_task(label, total=None)
        for count, thing in enumerate(things):
            share = total.progress if isinstance(total, Recording) else total and count / total
            bar.update(task, total=None if share is None else 1, completed=share or 0)
            yield thing


def with_one_white(settings: Settings, recording: Recording) -> Settings:
    """A score or a video needs one scale from its start, where a stream can only follow the pictures.

    The recording's own calibration is added as well.
    """
    settings = recording.with_own_settings(settings)
    return settings.model_copy(update={"white": settings.white or white_throughout(recording)})


def print_table(header: list[str], rows: Iterable[list[str]], *, text_columns: int = 1) -> None:
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    # In a pipe, a row stays on one line.
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 300).print(table)
