"""A weights file of any kind, and the ONNX graph that it stands for."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from evfi_ros.engines.base import Probe
from evfi_ros.engines.cache import cache_key, cached
from evfi_ros.errors import EvfiError, blame, require
from evfi_ros.items import Array
from evfi_ros.networks import label
from evfi_ros.shipped import MODELS

if TYPE_CHECKING:
    import onnx

    from evfi_ros.networks.base import Network

_log = logging.getLogger(__name__)


def _parse_onnx(content: bytes) -> onnx.ModelProto:
    import onnx

    graph = onnx.load_from_string(content)
    onnx.checker.check_model(graph)
    return graph


def _label_of(graph: onnx.ModelProto) -> label.Label | None:
    return label.Label.from_metadata({entry.key: entry.value for entry in graph.metadata_props})


class Weights:
    """Our `.safetensors` or `.onnx` file, or a checkpoint of the authors. torch is imported only if needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_onnx = path.suffix.lower() == ".onnx"
        with blame(path):
            if not path.is_file():
                raise EvfiError("no such weights file")
            if self.is_onnx:
                found = _label_of(_parse_onnx(path.read_bytes()))
                if found is None:
                    raise EvfiError("was not written by evfi export")
            else:
                found = label.read_safetensors_label(path)
        self.label = found or self._loaded[0]
        if self.label.model == "evfia" and path.resolve().parent == MODELS.resolve():
            _log.info("these E-VFIA weights are evfi_ros's own, not the paper's: narrow, guided, trained on simulation")

    @cached_property
    def _loaded(self) -> tuple[label.Label, Network]:
        if self.is_onnx:
            raise EvfiError(f"{self.path}: torch cannot use an ONNX file; pass the weights that it was exported from")
        require("torch", "torch", f"{self.path}: this file")
        from evfi_ros.networks.checkpoints import load

        return load(self.path)

    @property
    def network(self) -> Network:
        return self._loaded[1]

    def _tensors(self, mode: str) -> dict[str, Array]:
        """Return the parameters for a mode, as the file has them."""
        from evfi_ros.engines.graphs import parameters

        if self.is_onnx:
            return parameters(_parse_onnx(self.path.read_bytes()))
        tensors = safetensors.numpy.load_file(self.path)
        prefix = f"{mode}." if self.label.model == "realtime" else ""
        return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}

    def _in_shipped_graph(self, mode: str) -> onnx.ModelProto | None:
        """Return these weights in a shipped graph with the same layers, if there is one. That needs no torch."""
        import onnx

        from evfi_ros.engines.graphs import parameter_shapes, set_parameters

        for path in sorted(MODELS.glob(f"{self.label.model}*.onnx")):
            graph = onnx.load(path)
            if (found := _label_of(graph)) and found.options == self.label.options:
                with blame(self.path):
                    tensors = self.label.migrated(self._tensors(mode))
                    label.check_fit(self.label.model, tensors, parameter_shapes(graph), {})
                set_parameters(graph, tensors)
                onnx.helper.set_model_props(graph, replace(found, mode=mode).to_metadata())
                return graph
        return None

    def graph(self, mode: str, probe: Probe, *, any_size: bool) -> onnx.ModelProto:
        """Return the ONNX graph: the file itself, a shipped one, or one exported now and kept in the cache."""
        if self.is_onnx and not self.label.is_outdated:
            return _parse_onnx(self.path.read_bytes())
        if any_size and (shipped := self._in_shipped_graph(mode)):
            return shipped
        key = cache_key(self.identity, mode, any_size or probe.shapes)
        return cached(
            f"{self.label.model}-{key}.onnx", lambda: self._export(mode, probe, any_size=any_size), _parse_onnx
        )

    @cached_property
    def identity(self) -> str:
        """A key that changes with anything that the graph is made from."""
        sources = [*Path(label.__file__).parent.rglob("*.py"), Path(__file__).with_name("export.py")]
        return cache_key(*map(Path.read_bytes, [self.path, *sorted([*sources, *MODELS.glob("*.onnx")])]))

    def _export(self, mode: str, probe: Probe, *, any_size: bool) -> bytes:
        require("onnxscript", "torch", f"{self.path}: exporting to ONNX")
        from evfi_ros.engines.export import export
        from evfi_ros.networks import checkpoints

        _log.info("exporting %s to ONNX, once", self.path)
        if self.is_onnx:
            network = checkpoints.build(self.label.model, self.label.options).for_mode(mode)
            with blame(self.path):
                checkpoints.fill(network, self.label, self._tensors(mode))
        else:
            network = self.network.for_mode(mode)
        mode_label = label.Label(self.label.model, self.label.options, mode)
        return export(network, mode_label, probe, any_size=any_size).SerializeToString()
