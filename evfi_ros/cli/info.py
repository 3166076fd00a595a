"""`evfi info`."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evfi_ros.cli.common import DEFAULTS, EVERYTHING, SelectionFlags, with_progress
from evfi_ros.errors import EvfiError, undecided_cause
from evfi_ros.evaluation.survey import Survey
from evfi_ros.items import Frame, Item
from evfi_ros.recordings.base import Recording, Selection
from evfi_ros.recordings.formats import open_recording
from evfi_ros.stream.event_judge import Finding
from evfi_ros.stream.offset_search import search


def info(recording: Path, /, *, selection: SelectionFlags = EVERYTHING) -> None:
    """Say what a recording holds and what is wrong with it.

    Args:
        recording: A bag, a dataset's sequence, a folder of pictures, a video, or any file of events.
    """
    logging.getLogger("evfi_ros").setLevel(logging.ERROR)  # The warnings are listed below.
    try:
        source, selection = _open_anyway(recording, selection)
    except EvfiError as error:
        if not recording.expanduser().exists():
            raise
        print(f"{'recording':<14}{recording}\n{'problem':<14}{str(error).removeprefix(f'{recording}: ')}")
        if question := undecided_cause(error):
            others = selection.model_copy(update={question.option: None})
            value = _typed(question.choices[0]) if question.choices else question.hint.partition(",")[0]
            print(f"{'next':<14}{_command('info', recording, others)} {question.flag} {value}")
        return
    kinds: set[type] = set()
    finding = Finding()
    with suppress(EvfiError):  # The survey meets it too, and says so.
        finding = search(source, DEFAULTS)
    survey = Survey(with_progress(_as_far_as_it_goes(source, kinds), recording.name, source), finding)
    for name, value in (
        {"recording": str(recording), "format": source.kind} | source.describe() | survey.facts()
    ).items():
        print(f"{name:<14}{value}")
    notes = [note if count == 1 else f"{note} ({count} times)" for note, count in source.notes.items()]
    for problem in [*notes, *survey.problems()] or ["none found"]:
        print(f"{'problem':<14}{problem}")
    print(f"{'next':<14}{_next_command(recording, selection, has_frames=Frame in kinds)}")


def _open_anyway(path: Path, selection: Selection) -> tuple[Recording, Selection]:
    """Take the first candidate wherever one must be chosen, and say so."""
    questions = []
    while True:
        try:
            source = open_recording(path, selection)
            break
        except EvfiError as error:
            question = undecided_cause(error)
            if not (question and question.choices) or getattr(selection, question.option):
                raise
            selection = Selection(**vars(selection) | {question.option: question.choices[0]})
            questions.append(question)
    for question in questions:
        source.note(f"{question}; this report is for {question.choices[0]}")
    return source, selection


def _as_far_as_it_goes(source: Recording, kinds: set[type]) -> Iterator[Item]:
    try:
        for item in source:
            kinds.add(type(item))
            yield item
    except EvfiError as error:
        source.note(f"reading stopped: {str(error).removeprefix(f'{source.path}: ')}")


def _typed(value: object) -> str:
    return shlex.quote(f"./{value}" if isinstance(value, Path) and str(value).startswith("-") else str(value))


def _command(name: str, path: Path, selection: Selection) -> str:
    given = selection.model_dump(exclude_defaults=True)
    flags = [f"--{option.replace('_', '-')} {_typed(value)}" for option, value in given.items()]
    return " ".join(["evfi", name, _typed(path), *flags])


def _next_command(path: Path, selection: Selection, *, has_frames: bool) -> str:
    if not has_frames and not (selection.events or selection.frame_times):
        return _command("info", Path("PICTURES_OR_VIDEO"), selection.model_copy(update={"events": path}))
    return f"{_command('interpolate', path, selection)} -o {_typed(Path(f'{path.resolve().stem}_fast.mp4'))}"
