"""The fast CPU path: the graph in ONNX Runtime, with a Numba kernel in place of each pixel operator."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numba
import numpy as np
import onnxruntime

from evfi_ros.engines.base import Engine, Feed, Probe, Shared, compare_pictures, on_cpu
from evfi_ros.engines.cache import cache_key, cached
from evfi_ros.engines.kernels import integral, mixing, motion, render
from evfi_ros.engines.plan import Call, Plan
from evfi_ros.engines.session import Session
from evfi_ros.engines.threads import ONE_THREAD, Threads
from evfi_ros.items import Array

if TYPE_CHECKING:
    import onnx

Kernel = Callable[..., tuple[Array, ...]]
Step = Callable[[Feed], Feed]


def kernels(threads: Threads) -> dict[str, Kernel]:
    """Return the kernels by their operators' names. They take and give tensors without the batch axis."""
    return {
        "halve": integral.halve,
        "squash": integral.squash,
        "normalise": integral.normalise,
        "account": integral.account,
        "integrate": integral.integrate,
        "compare": motion.compare,
        "describe": motion.describe,
        "smoothed": motion.smoothed,
        "out_of_view": motion.out_of_view,
        "carry": mixing.carry,
        "mix": partial(mixing.mix, threads=threads),
        "render": partial(render.render, threads=threads),
    }


def _call(call: Call, kernel: Kernel, feed: Feed) -> Feed:
    results = kernel(*[feed[name][0] for name in call.inputs])
    return {name: x[None] for name, x in zip(call.outputs, results, strict=True)}


class NumbaEngine(Engine):
    def __init__(self, plan: Plan, probe: Probe, threads: Threads) -> None:
        self.description = on_cpu(f"numba {numba.__version__} and onnxruntime {onnxruntime.__version__}", threads.count)
        self.threads = threads
        available, feed = kernels(self.threads), probe.inputs
        self._stages: dict[str, tuple[list[Step], dict[str, str]]] = {}
        for name, stage in plan.stages.items():
            steps: list[Step] = []
            for piece in stage.pieces:
                if isinstance(piece, Call):
                    steps.append(partial(_call, piece, available[piece.operator]))
                else:
                    shapes = {key: feed[key].shape for key in piece.inputs}
                    # The pieces are small. ONNX Runtime's own threads would spin for longer than they work.
                    steps.append(Session(bytes.fromhex(piece.graph), shapes, 1))
                feed |= steps[-1](feed)
            self._stages[name] = steps, stage.results

    def _compute(self, stage: str, feed: Feed) -> Feed:
        steps, results = self._stages[stage]
        for step in steps:
            feed |= step(feed)
        return {name: feed[source] for name, source in results.items()}

    def share(self, feed: Feed) -> Shared:
        return feed | self._compute("share", feed.copy())

    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        return self._compute(stage, {**shared, **feed})


def checked_plan(graph: Callable[[], onnx.ModelProto], identity: str, probe: Probe) -> Plan:
    """Return the plan of the graph with that `identity`, once the kernels have given the plain graph's picture."""
    operators = sorted(kernels(ONE_THREAD))

    def make() -> bytes:
        from evfi_ros.engines.onnxruntime_engine import OnnxRuntimeEngine
        from evfi_ros.engines.partition import partition

        picture = probe.run(OnnxRuntimeEngine(graph(), probe, 1, plain=True))
        return Plan(stages=partition(graph(), operators), reference=picture.ravel().tolist()).model_dump_json().encode()

    source = Path(__file__).with_name("partition.py").read_bytes()
    key = cache_key(identity, source, operators, *(x.tobytes() for x in probe.inputs.values()))
    plan = cached(f"{key}.plan", make, Plan.model_validate_json)
    picture = probe.run(engine := NumbaEngine(plan, probe, ONE_THREAD))
    compare_pictures(
        picture, np.reshape(plan.reference, picture.shape), probe.white, engine.description, "the plain graph"
    )
    return plan
