"""What the node makes when it is configured, and keeps from one activation to the next."""

from __future__ import annotations

from evfi_ros.events.messages import compile_decoders
from evfi_ros.ros.background import in_background
from evfi_ros.ros.engine_builder import EngineBuilder
from evfi_ros.ros.faults import Faults
from evfi_ros.ros.live_grade import LiveGrade
from evfi_ros.ros.options import NodeOptions
from evfi_ros.stream.interpolator import Interpolator
from evfi_ros.stream.warm_up import warm_up


class Pipeline:
    """The stream, and the background work that belongs to it. Kernels start compiling at once."""

    def __init__(self, stream: Interpolator, options: NodeOptions) -> None:
        self.stream, self.options, self.faults = stream, options, Faults()
        self.grade = LiveGrade(stream, options.grade_every) if options.grade_every else None
        if stream.aligner:
            stream.aligner.run = in_background
        self.builder = EngineBuilder(stream.renderer.engines, self.faults, self._compile_kernels)

    def _compile_kernels(self) -> None:
        compile_decoders()
        warm_up(self.stream.renderer)
        if self.grade:
            self.grade.warm_up()
