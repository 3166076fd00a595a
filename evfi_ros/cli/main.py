"""The table of commands, and how errors reach the user."""

from __future__ import annotations

import logging
import signal
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from evfi_ros.cli.common import Logs
from evfi_ros.errors import EvfiError, describe_invalid, one_line

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)
_COMMANDS = {
    "demo": ("demo:demo", "Write a video of what is gained, on a simulated scene or your recording."),
    "interpolate": ("interpolate:interpolate", "Turn a recording into one with more frames."),
    "info": ("info:info", "Say what a recording holds and what is wrong with it."),
    "eval": ("evaluate:evaluate", "Hide frames, rebuild them, and score them beside the classical methods."),
    "calibrate": ("calibrate:calibrate", "Find how the two cameras line up in time and space."),
    "simulate": ("simulate:simulate", "Make frames and events from a fast video or a generated scene."),
    "train": ("train:train", "Train or fine-tune a network."),
    "export": ("export:export", "Write an ONNX file or a TensorRT engine ahead of time."),
    "bench": ("bench:bench", "Measure what this machine can hold."),
}

app = App(
    name="evfi",
    suppress_keyboard_interrupt=False,
    help="A slow frame camera and an event camera, turned into a fast frame camera.",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
for _name, (_function, _help) in _COMMANDS.items():
    app.command(f"evfi_ros.cli.{_function}", name=_name, help=_help)


def _end(number: int, _: object) -> None:
    """Leave by an exception, so that a half-written output is removed. A closing terminal sends its signal twice."""
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    # Python drops an exception that is raised within a finaliser, so then it is raised again.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(128 + number))
    sys.unraisablehook = lambda lost: lost.exc_type is SystemExit and signal.alarm(1)
    sys.exit(128 + number)


def main(arguments: Sequence[str] | None = None) -> None:
    log = logging.getLogger("evfi_ros")
    log.handlers, log.level = [Logs()], logging.INFO
    for number in _ENDINGS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, _end)
    try:
        app(arguments, print_error=False, exit_on_error=False, result_action="return_value")
    except CycloptsError as error:
        cause = error.__cause__
        sys.exit(f"evfi: {describe_invalid(cause) if isinstance(cause, ValidationError) else one_line(error)}")
    except EvfiError as error:
        sys.exit(f"evfi: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
