"""The little of CUDA that TensorRT needs around it: a device, a stream and memory."""

from __future__ import annotations

import ctypes
import importlib.util
import weakref
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.errors import EvfiError, require


@cache
def has_gpu() -> bool:
    """Ask the driver itself, which is far quicker than importing torch or TensorRT."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def tensorrt_module() -> str | None:
    return next((name for name in ("tensorrt", "tensorrt_rtx") if importlib.util.find_spec(name)), None)


def _driver() -> Any:
    return require("cuda.bindings.driver", "tensorrt", "running TensorRT")


def _call(name: str, *arguments: object) -> Any:
    status, *results = getattr(_driver(), name)(*arguments)
    if int(status):
        raise EvfiError(f"CUDA's {name} failed: {status.name}")
    return results[0] if results else None


@cache
def _context() -> Any:
    _call("cuInit", 0)
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", 0))


def describe_gpu() -> tuple[str, int]:
    """Return the GPU's name and its compute capability, such as 86."""
    _context()
    device, attribute = _call("cuDeviceGet", 0), _driver().CUdevice_attribute
    parts = (getattr(attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    major, minor = (_call("cuDeviceGetAttribute", part, device) for part in parts)
    return _call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode(), 10 * major + minor


def _release(stream: Any, addresses: Mapping[str, int]) -> None:
    _call("cuCtxSetCurrent", _context())
    for address in addresses.values():
        _call("cuMemFree", address)
    _call("cuStreamDestroy", stream)


class DeviceTensors:
    """Named float32 tensors on the GPU, with the stream on which they are used."""

    def __init__(self) -> None:
        _call("cuCtxSetCurrent", _context())
        self.stream = _call("cuStreamCreate", 1)
        self._addresses: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        weakref.finalize(self, _release, self.stream, self._addresses).atexit = False

    def address(self, name: str, shape: tuple[int, ...]) -> int:
        if name not in self._addresses:
            self._addresses[name], self._shapes[name] = int(_call("cuMemAlloc", 4 * int(np.prod(shape)))), shape
        return self._addresses[name]

    def upload(self, feed: Feed) -> None:
        # An engine may be built on one thread and run on another.
        _call("cuCtxSetCurrent", _context())
        for name, x in feed.items():
            if name in self._addresses:
                _call("cuMemcpyHtoDAsync", self._addresses[name], x.ctypes.data, x.nbytes, self.stream)

    def download(self, names: tuple[str, ...]) -> Feed:
        results = {name: np.empty(self._shapes[name], np.float32) for name in names if name in self._shapes}
        for name, x in results.items():
            _call("cuMemcpyDtoHAsync", x.ctypes.data, self._addresses[name], x.nbytes, self.stream)
        _call("cuStreamSynchronize", self.stream)
        return results
