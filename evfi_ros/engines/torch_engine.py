"""torch: eager anywhere, or in FP16 on the GPU path."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch.nn import functional

from evfi_ros.engines.base import ESTIMATED_PREFIX, RESULTS, Engine, Feed, Probe, Shared, as_floats
from evfi_ros.engines.device import Work
from evfi_ros.engines.device_engine import DeviceEngine
from evfi_ros.engines.pictures import GAIN, MEAN, WHITE, Pictures, pixels_name
from evfi_ros.engines.torch_device import TorchDevice
from evfi_ros.files import cache_folder
from evfi_ros.networks.base import Network, Tensors

Stage = Callable[[Tensors], Tensors]


@contextmanager
def _true_fp32() -> Iterator[None]:
    """cuDNN's default, TF32, rounds as coarsely as the FP16 that a reference is there to judge."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class EagerEngine(Engine):
    """Plain FP32 torch, which is also the reference for the other torch engines."""

    def __init__(self, network: Network, device: str) -> None:
        self.description = f"torch {torch.__version__} ({device.upper()}, eager)"
        self._network, self._device = copy.deepcopy(network).to(device), device

    def _upload(self, feed: Feed) -> Tensors:
        return {name: torch.from_numpy(x).to(self._device) for name, x in as_floats(feed).items()}

    @torch.inference_mode()
    @_true_fp32()
    def share(self, feed: Feed) -> Shared:
        inputs = self._upload(feed)
        return inputs | self._network.share(inputs)

    @torch.inference_mode()
    @_true_fp32()
    def run(self, stage: str, shared: Shared, feed: Feed) -> Feed:
        results = getattr(self._network, stage)({**shared, **self._upload(feed)})
        return {name: results[name].cpu().numpy() for name in RESULTS[stage] if name in results}


def _unpack(pictures: Pictures, tensors: Tensors) -> Tensors:
    planes, (rows, columns) = {}, pictures.margins
    for name in pictures.names:
        x = tensors[pixels_name(name)].permute(3, 2, 0, 1).float()
        x = (x[:1] + 256 * x[1:] if len(x) == 2 else x) / tensors[GAIN]
        x = functional.pad(x, (0, columns, 0, rows), "replicate" if pictures.padding == "edge" else "constant")
        planes[name] = x.expand(pictures.planes)
    return planes


def _pack(pictures: Pictures, tensors: Tensors) -> Tensors:
    height, width, colours, depth = pictures.bytes_shape
    image = tensors["image"][..., :height, :width]
    x = image.mean(dim=1, keepdim=True) if image.shape[1] > colours else image
    x = torch.minimum((x * tensors[GAIN] + 0.5).floor().clamp(min=0), tensors[WHITE])
    if depth == 2:
        x = torch.cat([x % 256, x // 256])
    return {pixels_name("image"): x.permute(2, 3, 1, 0).to(torch.uint8), MEAN: image.mean().view(1, 1, 1, 1)}


def _in_half(name: str, stage: Stage, kind: str, tensors: Tensors) -> Tensors:
    """Run a stage of the network, and return what is needed of it."""
    with torch.autocast(kind, torch.float16, cache_enabled=False):
        results = stage(tensors)
    if name == "share":
        return results
    prefix = ESTIMATED_PREFIX * (name == "estimate")
    return {prefix + key: results[key].float() for key in RESULTS[name] if key in results}


def _through_tensorrt(stage: Stage) -> Stage:
    import torch_tensorrt  # noqa: F401  (It registers the backend.)

    options = {
        "use_explicit_typing": True,
        "pass_through_build_failures": True,
        "immutable_weights": False,
        "cache_built_engines": True,
        "reuse_cached_engines": True,
        "engine_cache_dir": str(cache_folder() / "torch_tensorrt"),
    }
    return torch.compile(stage, backend="torch_tensorrt", dynamic=False, options=options)  # type: ignore[arg-type]


class TorchEngine(DeviceEngine):
    def __init__(self, network: Network, probe: Probe, device: TorchDevice, threads: int, *, tensorrt: bool) -> None:
        super().__init__(device, probe, threads)
        how = "Torch-TensorRT, CUDA graphs" if tensorrt else "CUDA graphs"
        self.description = f"torch {torch.__version__} ({device.name}, FP16, {how})"
        with device.active():
            self._network = network = copy.deepcopy(network).to(device.kind)
            tensors = {name: self._tensor(name, shape) for name, shape in probe.shapes.items()}
            tensors |= {name: self._tensor(name, probe.for_device[name].shape) for name in (GAIN, WHITE)}
            for name in map(pixels_name, (*self.pictures.names, "image")):
                tensors[name] = self._tensor(name, self.pictures.bytes_shape, torch.uint8)
        self._tensors, stages = tensors, dict[str, list[Stage]]()
        for name in ("share", *["estimate"] * bool(probe.instant), "draw"):
            stage = _through_tensorrt(getattr(network, name)) if tensorrt else getattr(network, name)
            stages[name] = [partial(_in_half, name, stage, device.kind)]
        stages["share"].insert(0, partial(_unpack, self.pictures))
        stages["draw"].append(partial(_pack, self.pictures))
        self.record({name: [self._step(stage) for stage in steps] for name, steps in stages.items()}, probe)

    def _tensor(self, name: str, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return self.place(name, shape, dtype.itemsize).view(dtype).view(shape)

    def _step(self, stage: Stage) -> Work:
        """A recorded graph reads and writes the same memory at every launch, so results are copied to fixed places."""

        @torch.no_grad()
        def step() -> None:
            for name, x in stage(self._tensors).items():
                if name not in self._tensors:
                    self._tensors[name] = self._tensor(name, tuple(x.shape), x.dtype)
                self._tensors[name].copy_(x)

        return step
