"""A weights file of any kind, and the ONNX graph that it stands for."""

from __future__ import annotations

import hashlib
import logging
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from evfi_ros.engines.base import Probe
from evfi_ros.errors import EvfiError, blame, require
from evfi_ros.files import atomic, cache_folder
from evfi_ros.items import Array
from evfi_ros.networks import label
from evfi_ros.networks.realtime.constants import FRAME_STEPS, SHARED_STEPS
from evfi_ros.shipped import MODELS

if TYPE_CHECKING:
    import onnx

    from evfi_ros.networks.base import Network

_log = logging.getLogger(__name__)


def cache_key(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    return digest.hexdigest()[:32]


def _load_onnx(path: Path) -> onnx.ModelProto:
    import onnx

    graph = onnx.load(path)
    onnx.checker.check_model(graph)
    return graph


class Weights:
    """Our `.safetensors` or `.onnx` file, or a checkpoint of the authors. torch is imported only if needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_onnx = path.suffix.lower() == ".onnx"
        with blame(path):
            if not path.is_file():
                raise EvfiError("no such weights file")
            if self.is_onnx:
                found = label.Label.from_metadata({entry.key: entry.value for entry in _load_onnx(path).metadata_props})
                if found is None:
                    raise EvfiError("was not written by evfi export")
            else:
                found = label.read_safetensors_label(path)
        self.label = found or self._loaded[0]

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

    @property
    def has_fused_kernels(self) -> bool:
        """They are written for the shipped network's layout. Widths, and the depths of the motion steps, are free."""
        if self.label.model != "realtime":
            return False
        options, plans = self.label.options, {"shared_steps": SHARED_STEPS, "frame_steps": FRAME_STEPS}
        return options["fusion"][1] == 1 and all(
            [tuple(step[:2]) for step in options[name]] == [step[:2] for step in plan] for name, plan in plans.items()
        )

    def tensors(self, mode: str) -> dict[str, Array]:
        """Return the parameters of one of `realtime`'s modes."""
        if self.is_onnx:
            from onnx.numpy_helper import to_array

            tensors = {x.name: to_array(x) for x in _load_onnx(self.path).graph.initializer}
        else:
            tensors = safetensors.numpy.load_file(self.path)
        prefix = "network." if self.is_onnx else f"{mode}."
        return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}

    def graph(self, mode: str, probe: Probe, *, any_size: bool) -> onnx.ModelProto:
        """Return the ONNX graph: the file itself, the shipped one, or one exported now and kept in the cache."""
        if self.is_onnx:
            return _load_onnx(self.path)
        if self.path.resolve().parent == MODELS.resolve():
            return _load_onnx(self.path.with_suffix(f".{mode}.onnx"))
        sources = [*Path(label.__file__).parent.rglob("*.py"), Path(__file__).with_name("export.py")]
        key = cache_key(*map(Path.read_bytes, [self.path, *sorted(sources)]), mode, any_size or probe.shapes)
        cached = cache_folder() / f"{self.label.model}-{key}.onnx"
        if cached.exists():
            try:
                with blame(cached):
                    return _load_onnx(cached)
            except EvfiError as error:
                _log.warning("%s; exporting it again", error)
        _log.info("exporting %s to ONNX, once", self.path)
        graph = self.export(mode, probe, any_size=any_size)
        keep(cached, graph.SerializeToString())
        return graph

    def export(self, mode: str, probe: Probe, *, any_size: bool) -> onnx.ModelProto:
        network = self.network.for_mode(mode)
        require("onnxscript", "torch", "exporting to ONNX")
        from evfi_ros.engines.export import export

        return export(network, label.Label(self.label.model, self.label.options, mode), probe, any_size=any_size)


def keep(path: Path, content: bytes) -> None:
    """Write a cache file. A full or read-only disk only costs time at the next start."""
    try:
        with atomic(path) as draft, blame(path):
            draft.write_bytes(content)
    except EvfiError as error:
        _log.warning("not cached: %s", error)
