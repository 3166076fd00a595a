"""The little of CUDA that TensorRT needs around it: a device, a stream, memory and graphs."""

from __future__ import annotations

import ctypes
import importlib.util
import logging
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np

from evfi_ros.engines.device import Device, Work
from evfi_ros.errors import EvfiError, require
from evfi_ros.items import Array

_log = logging.getLogger(__name__)
_NON_BLOCKING = 1  # A stream that does not wait for the default one.


@cache
def has_gpu() -> bool:
    """Ask the driver itself, which is far quicker than importing torch or TensorRT."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def tensorrt_module() -> str | None:
    return next((name for name in ("tensorrt", "tensorrt_rtx") if importlib.util.find_spec(name)), None)


@cache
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


def _gpu() -> Any:
    _context()
    return _call("cuDeviceGet", 0)


def _attribute(name: str) -> int:
    return _call("cuDeviceGetAttribute", getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), _gpu())


def describe_gpu() -> tuple[str, int]:
    """Return the GPU's name and its compute capability, such as 86."""
    major, minor = (_attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return _call("cuDeviceGetName", 128, _gpu()).partition(b"\0")[0].decode(), 10 * major + minor


def driver_version() -> str:
    """Return the newest CUDA that the driver runs. Like `has_gpu`, this needs no package."""
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


def shared_memory() -> int | None:
    """Return the bytes that the GPU has, if they are also the host's, as on a Jetson."""
    return _call("cuDeviceTotalMem", _gpu()) if _attribute("INTEGRATED") else None


def _release(resources: list[tuple[str, Any]]) -> None:
    with suppress(EvfiError):  # After a fault, which has been reported, every call fails.
        _call("cuCtxSetCurrent", _context())
        for function, resource in reversed(resources):
            _call(function, resource)


class CudaDevice(Device):
    """The first GPU. Its memory is a `range` of addresses."""

    def __init__(self) -> None:
        with self.active():
            self.stream = _call("cuStreamCreate", _NON_BLOCKING)
        self._resources = [("cuStreamDestroy", self.stream)]
        weakref.finalize(self, _release, self._resources).atexit = False

    @contextmanager
    def active(self) -> Iterator[None]:
        _call("cuCtxSetCurrent", _context())
        yield

    def allocate(self, size: int) -> range:
        address = int(_call("cuMemAlloc", size))
        self._resources.append(("cuMemFree", address))
        return range(address, address + size)

    def pin(self, size: int) -> Array:
        address = int(_call("cuMemAllocHost", size))
        block = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(block, _release, [("cuMemFreeHost", address)]).atexit = False
        return np.frombuffer(memoryview(block), np.uint8)

    def upload(self, target: range, source: Array) -> None:
        _call("cuMemcpyHtoDAsync", target.start, source.ctypes.data, len(target), self.stream)

    def download(self, target: Array, source: range) -> None:
        _call("cuMemcpyDtoHAsync", target.ctypes.data, source.start, len(source), self.stream)

    def copy(self, target: range, source: range) -> None:
        _call("cuMemcpyDtoDAsync", target.start, source.start, len(source), self.stream)

    def record(self, work: Work) -> Work:
        work()  # TensorRT sets itself up in its first run, which cannot be recorded.
        self.wait()
        try:
            launchable = self._capture(work)
        except EvfiError as error:
            _log.warning("%s; running without a CUDA graph, which is slower", error)
            return work
        self._resources.append(("cuGraphExecDestroy", launchable))
        return partial(_call, "cuGraphLaunch", launchable, self.stream)

    def _capture(self, work: Work) -> Any:
        # The node may be running another engine on another thread.
        _call("cuStreamBeginCapture", self.stream, _driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        with ExitStack() as cleanup:
            try:
                work()
            finally:
                graph = _call("cuStreamEndCapture", self.stream)
                cleanup.callback(_call, "cuGraphDestroy", graph)
            return _call("cuGraphInstantiate", graph, 0)

    def wait(self) -> None:
        _call("cuStreamSynchronize", self.stream)
