"""Cuts the convolutions out of `realtime`'s ONNX graph, and runs the kernels between them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from evfi_ros.engines.base import Feed, Probe
from evfi_ros.engines.fused import kernels
from evfi_ros.engines.fused.planes import enlarged, halved
from evfi_ros.engines.graphs import SHARED_PREFIX, between, split
from evfi_ros.engines.onnxruntime_engine import Session, describe
from evfi_ros.items import Array
from evfi_ros.networks.realtime.constants import BINS

_SCALES = (8, 4, 2)


def fits(frame_steps: Sequence[Sequence[int]]) -> bool:
    """Return whether a network has the steps that the kernels are written for. Widths and depths are free."""
    return [tuple(step[:2]) for step in frame_steps] == [(scale, 2) for scale in _SCALES]


class _Block:
    """The part of the graph from some tensors to others. It is opened at the first call, which gives the shapes."""

    def __init__(self, graph: onnx.ModelProto, inputs: list[str], outputs: list[str], threads: int) -> None:
        self._part, self._inputs, self._threads = between(graph, inputs, outputs), inputs, threads
        self._session: Session | None = None

    def __call__(self, *inputs: Array) -> list[Array]:
        feed = {name: x[None] for name, x in zip(self._inputs, inputs, strict=True)}
        if self._session is None:
            self._session = Session(self._part, {name: x.shape for name, x in feed.items()}, self._threads)
        return [x[0] for x in self._session(feed).values()]


class FusedEngine:
    def __init__(self, graph: onnx.ModelProto, probe: Probe, threads: int) -> None:
        self.description = describe(threads, "and Numba")
        layers = {
            node.input[1].removeprefix("network.").removesuffix(".weight"): node
            for node in graph.graph.node
            if "Conv" in node.op_type
        }

        def block(module: str, *entries: str) -> _Block:
            head = layers[f"{module}.head"]
            results = [head.output[0]] if module == "fusion" else [head.output[0], head.input[0]]
            return _Block(graph, [layers[f"{module}.from_{entry}"].input[0] for entry in entries], results, threads)

        retime, shared_part = layers["retime"], split(graph)[0]
        assert shared_part is not None
        self._share = Session(shared_part, probe.shapes, threads)
        self._timing = _Block(graph, [f"{SHARED_PREFIX}summary", "phase"], [retime.input[0], retime.output[0]], 1)
        self._steps = [block(f"frame_steps.{index}", "pictures", "motion", "before", "summary") for index in range(3)]
        self._fusion = block("fusion", "pictures", "bins", "motion", "view")

        _, colours, height, width = probe.shapes["first"]

        def planes(*counts: int, scale: int = 1) -> Array:
            return np.empty((*counts, height // scale, width // scale), np.float32)

        self._pictures = {scale: planes(5, scale=scale) for scale in (1, *_SCALES)}
        self._maps = {scale: planes(16 + BINS, scale=2 * scale) for scale in _SCALES}
        self._guide, self._warped, self._unseen = planes(1), planes(2, colours), planes(2, scale=4)
        self._results = {"image": planes(1, colours), "error": planes(1, 1)}
        probe.run(self)

    def share(self, feed: Feed) -> None:
        self._shared = shared = {name.removeprefix(SHARED_PREFIX): x for name, x in self._share(feed).items()}
        self._second = feed["second"][0]
        self._bridge = (shared["gap"] / shared["activity"])[0, 0] if "gap" in shared else np.empty((0, 0), np.float32)
        self._starts = {2: shared["motion"][0]}
        self._pictures[1][3:] = shared["misfit"][0]
        for scale in _SCALES[::-1]:
            self._starts[2 * scale] = halved(self._starts[scale])
            self._pictures[scale][3:] = shared[f"misfit_{scale}"][0]

    def draw(self, feed: Feed) -> Feed:
        shared, since, guide = self._shared, feed["since"][0], self._guide[0]
        phase, unit = feed["phase"].ravel()[0], shared["unit"].ravel()[0]
        steps, extent = shared["steps"].ravel(), shared["extent"].ravel()

        summary, retiming = self._timing(shared["summary"][0], feed["phase"][0])
        half_size_bins, retimed = kernels.read_bins(feed["bins"][0], retiming.ravel(), steps)
        kernels.integrate(
            since, retimed, steps, shared["origin"][0, 0], self._bridge, phase, np.float32(1 / unit), guide
        )
        guides, bins = {1: self._guide}, half_size_bins
        for scale in _SCALES[::-1]:
            guides[scale] = halved(guides[scale // 2])
            self._maps[scale][16:] = bins = halved(bins)

        motion, features = self._starts[_SCALES[0]], shared["context"][0]
        for scale, step in zip(_SCALES, self._steps, strict=True):
            if scale != _SCALES[0]:
                motion = self._starts[scale] + enlarged(motion - self._starts[2 * scale], 2)
            pictures, maps = self._pictures[scale], self._maps[scale]
            kernels.step_inputs(motion, shared[f"pair_{scale}"], guides[scale], phase, extent, scale, pictures, maps)
            head, features = step(pictures, maps, features, summary)
            motion = kernels.step_result(motion, head, maps, scale)

        kernels.out_of_view(kernels.flows(motion, phase, 4), extent, self._unseen)
        kernels.fusion_inputs(motion, shared["colour"], guide, phase, self._warped, self._pictures[1])
        (head,) = self._fusion(self._pictures[1], half_size_bins, features, self._unseen)
        image, error = self._results["image"][0], self._results["error"][0, 0]
        kernels.compose(self._warped, guide, shared["misfit"][0, 0], head, phase, unit, image, error)
        kernels.keep_still(shared["changed"][0, 0], since, self._second, image)
        return self._results
