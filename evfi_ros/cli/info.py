"""`evfi info`."""

import logging
from pathlib import Path

from evfi_ros.cli.common import DEFAULTS, EVERYTHING, SelectionFlags, with_progress
from evfi_ros.evaluation.survey import Survey
from evfi_ros.recordings.formats import open_recording
from evfi_ros.stream.offset_search import search


def info(recording: Path, /, *, selection: SelectionFlags = EVERYTHING) -> None:
    """Say what a recording holds and what is wrong with it.

    Args:
        recording: A bag, an AEDAT4, npz or HDF5 file, or a dataset's sequence.
    """
    logging.getLogger("evfi_ros").setLevel(logging.ERROR)  # The warnings are listed below.
    source = open_recording(recording, selection)
    finding = search(source, DEFAULTS)
    survey = Survey(with_progress(source, recording.name, source), finding)
    for name, value in (
        {"recording": str(recording), "format": source.kind} | source.describe() | survey.facts()
    ).items():
        print(f"{name:<14}{value}")
    notes = [note if count == 1 else f"{note} ({count} times)" for note, count in source.notes.items()]
    for problem in [*notes, *survey.problems()] or ["none found"]:
        print(f"{'problem':<14}{problem}")
