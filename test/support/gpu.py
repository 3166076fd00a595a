"""Stand-ins for the CUDA driver and for TensorRT, which check each call and compute with ONNX Runtime.

Work is done only when its stream is waited for, and new memory is full of NaN. So a result that is read too early,
or an input that is overwritten too early, gives a wrong picture.
"""

# ruff: noqa: N802  (The names are NVIDIA's.)
import ctypes
import enum
import itertools
import threading
from collections import Counter
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from evfi_ros.engines import backends, cuda, tensorrt_engine

Status = enum.IntEnum("Status", {"CUDA_SUCCESS": 0, "CUDA_ERROR_LAUNCH_FAILED": 719, "CAPTURE_INVALIDATED": 901})
CONTEXT, GPU, THREAD_LOCAL = "primary context", "first GPU", "thread local"
ATTRIBUTES = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "INTEGRATED")
WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuCtxSetCurrent")


class Misuse(BaseException):
    """Not an `Exception`, so that no fallback hides it."""


def demand(condition, rule):
    if not condition:
        raise Misuse(rule)


class Driver:
    """Has the functions of `cuda.bindings.driver` that are used. `calls` lists them, with the bytes of each copy."""

    CUdevice_attribute = SimpleNamespace(**{f"CU_DEVICE_ATTRIBUTE_{name}": name for name in ATTRIBUTES})
    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL=THREAD_LOCAL)

    def __init__(self):
        self.attributes, self.total_memory = dict(zip(ATTRIBUTES, (8, 6, 0), strict=True)), 8 << 30
        self.device, self.pinned, self.streams, self.graphs, self.launchables = {}, {}, {}, {}, {}
        self.calls, self.is_broken, self.can_capture = [], False, True
        self._captures, self._thread, self._handles = {}, threading.local(), itertools.count(1)

    @property
    def resources(self):
        return sum(map(len, (self.device, self.pinned, self.streams, self.graphs, self.launchables)))

    def moved(self, name):
        return sum(size for called, size in self.calls if called == name)

    def counts(self):
        return Counter(name for name, _ in self.calls)

    def __getattr__(self, name):
        function = object.__getattribute__(self, f"_{name}")

        def call(*arguments):
            if not name.startswith(WITHOUT_CONTEXT):
                self.demand_context()
                demand(name == "cuStreamEndCapture" or not self._is_capturing(), f"{name} during a capture")
            self.calls.append((name, arguments[2] if "Memcpy" in name else 0))
            result = Status.CUDA_ERROR_LAUNCH_FAILED if self.is_broken else function(*arguments)
            return (result,) if isinstance(result, Status) else (Status.CUDA_SUCCESS, *[result] * (result is not None))

        return call

    def demand_context(self):
        demand(getattr(self._thread, "context", None) == CONTEXT, "this thread has no context")

    def _is_capturing(self):
        return any(thread == threading.get_ident() for thread, _ in self._captures.values())

    def bytes_at(self, blocks, address, size):
        demand(type(address) is int and size > 0, "an address is a plain integer, and a size is positive")
        for start, block in blocks.copy().items():
            if start <= address and address + size <= start + len(block):
                return block[address - start :][:size]
        raise Misuse(
            f"{size} bytes lie outside every block of {'pinned' if blocks is self.pinned else 'device'} memory"
        )

    def enqueue(self, stream, work):
        demand(stream in self.streams, "no such stream")
        (self._captures[stream][1] if stream in self._captures else self.streams[stream]).append(work)

    def is_captured(self, stream):
        return stream in self._captures

    def _copy(self, target_blocks, source_blocks, target, source, size, stream):
        def ends():
            return self.bytes_at(target_blocks, target, size), self.bytes_at(source_blocks, source, size)

        ends()
        self.enqueue(stream, lambda: np.copyto(*ends()))

    def _new(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    def _remove(self, table, handle):
        demand(table.pop(handle, None) is not None, "released twice, or never made")

    def _cuInit(self, flags):
        demand(flags == 0, "no flags")

    def _cuDeviceGet(self, index):
        return [GPU][index]

    def _cuDevicePrimaryCtxRetain(self, gpu):
        return {GPU: CONTEXT}[gpu]

    def _cuDeviceGetAttribute(self, attribute, gpu):
        return {GPU: self.attributes}[gpu][attribute]

    def _cuDeviceGetName(self, length, gpu):
        return {GPU: b"Stand-in"}[gpu].ljust(length, b"\0")

    def _cuDeviceTotalMem(self, gpu):
        return {GPU: self.total_memory}[gpu]

    def _cuCtxSetCurrent(self, context):
        self._thread.context = context

    def _cuMemAlloc(self, size):
        demand(type(size) is int and size > 0, "a size is a positive integer")
        self.device[address := next(self._handles) << 32] = np.full(size, 255, np.uint8)
        return address

    def _cuMemAllocHost(self, size):
        demand(type(size) is int and size > 0, "a size is a positive integer")
        block = np.full(size, 255, np.uint8)
        self.pinned[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemFree(self, address):
        self._remove(self.device, address)

    def _cuMemFreeHost(self, address):
        ctypes.memset(address, 255, len(self.pinned[address]))
        self._remove(self.pinned, address)

    def _cuMemcpyHtoDAsync(self, *arguments):
        self._copy(self.device, self.pinned, *arguments)

    def _cuMemcpyDtoHAsync(self, *arguments):
        self._copy(self.pinned, self.device, *arguments)

    def _cuMemcpyDtoDAsync(self, *arguments):
        self._copy(self.device, self.device, *arguments)

    def _cuStreamCreate(self, flags):
        demand(flags == 1, "a blocking stream cannot be captured while another thread uses the default one")
        return self._new(self.streams, [])

    def _cuStreamSynchronize(self, stream):
        demand(stream not in self._captures, "waiting for a stream that is being captured")
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    def _cuStreamDestroy(self, stream):
        demand(not self.streams[stream], "a stream's memory was freed before its work was done")
        self._remove(self.streams, stream)

    def _cuStreamBeginCapture(self, stream, mode):
        demand(stream in self.streams and mode == THREAD_LOCAL, "a global capture fails other threads' calls")
        self._captures[stream] = threading.get_ident(), []

    def _cuStreamEndCapture(self, stream):
        thread, work = self._captures.pop(stream)
        demand(thread == threading.get_ident(), "a capture ends on the thread that began it")
        return self._new(self.graphs, work) if self.can_capture else Status.CAPTURE_INVALIDATED

    def _cuGraphInstantiate(self, graph, flags):
        demand(flags == 0, "no flags")
        return self._new(self.launchables, list(self.graphs[graph]))

    def _cuGraphLaunch(self, launchable, stream):
        for work in self.launchables[launchable]:
            self.enqueue(stream, work)

    def _cuGraphDestroy(self, graph):
        self._remove(self.graphs, graph)

    def _cuGraphExecDestroy(self, launchable):
        self._remove(self.launchables, launchable)


class Plan:
    """An `ICudaEngine`. A plan is the ONNX graph itself."""

    def __init__(self, trt, content):
        self.trt, graph = trt, onnx.load_from_string(content).graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        if content not in SESSIONS:
            SESSIONS[content] = onnxruntime.InferenceSession(content, options)
        self.session = SESSIONS[content]
        self.inputs, self.outputs = ([x.name for x in side] for side in (graph.input, graph.output))
        values = [*self.session.get_inputs(), *self.session.get_outputs()]
        types = {"tensor(float)": np.dtype(np.float32), "tensor(uint8)": np.dtype(np.uint8)}
        self.types, self.shapes = {x.name: types[x.type] for x in values}, {x.name: tuple(x.shape) for x in values}
        blank = {name: np.ones(self.shapes[name], self.types[name]) for name in self.inputs}
        self.shapes |= {name: x.shape for name, x in zip(self.outputs, self.session.run(None, blank), strict=True)}
        for node in graph.node:
            if any(self.types.get(name) == np.uint8 for name in (*node.input, *node.output)):
                demand(node.op_type == "Cast", "TensorRT can only cast bytes")
        self.num_io_tensors = len(self.types)
        self.get_tensor_name = list(self.types).__getitem__
        self.get_tensor_shape, self.get_tensor_dtype = self.shapes.__getitem__, self.types.__getitem__

    def get_tensor_mode(self, name):
        return "input" if name in self.inputs else "output"

    def create_runtime_config(self):
        config = SimpleNamespace(cache=None, create_runtime_cache=KernelCache)
        config.set_runtime_cache = partial(setattr, config, "cache")
        return config

    def create_execution_context(self, config=None):
        self.trt.driver.demand_context()
        return Context(self, config.cache if config and config.cache else KernelCache())


SESSIONS = {}  # They are slow to open, and the tests open the same ones many times.


class KernelCache:
    """An `IRuntimeCache`."""

    is_filled = False

    def deserialize(self, blob):
        self.is_filled = blob == b"kernels"
        return self.is_filled

    def serialize(self):
        return memoryview(b"kernels" if self.is_filled else b"none")


class Context:
    """An `IExecutionContext`."""

    def __init__(self, plan, cache):
        self._plan, self._cache, self._driver = plan, cache, plan.trt.driver
        self._addresses, self._has_run = {}, False

    def _tensor(self, name, address):
        shape, dtype = self._plan.shapes[name], self._plan.types[name]
        block = self._driver.bytes_at(self._driver.device, address, int(np.prod(shape)) * dtype.itemsize)
        return block.view(dtype).reshape(shape)

    def set_tensor_address(self, name, address):
        demand(address % 256 == 0, "a tensor must be aligned to 256 bytes")
        tensor = self._tensor(name, address)
        others = (self._tensor(*other) for other in self._addresses.items())
        demand(not any(np.may_share_memory(tensor, other) for other in others), f"{name} overlaps another tensor")
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        self._driver.demand_context()
        demand(self._addresses.keys() == self._plan.types.keys(), "every input and output needs an address")
        demand(self._has_run or not self._driver.is_captured(stream), "a first run cannot be captured")
        self._plan.trt.kernels_compiled += not self._cache.is_filled
        self._has_run = self._cache.is_filled = True
        self._driver.calls.append(("execute_async_v3", 0))
        self._driver.enqueue(stream, partial(self._compute, self._addresses.copy()))
        return True

    def _compute(self, addresses):
        plan, tensors = self._plan, {name: self._tensor(name, address) for name, address in addresses.items()}
        results = plan.session.run(None, {name: tensors[name] for name in plan.inputs})
        for name, x in zip(plan.outputs, results, strict=True):
            tensors[name][...] = x + np.float32(plan.trt.fault) if name == "image" else x


class TensorRt:
    """The module. `built` has each plan's builder configuration, and `fault` is added to a network's image."""

    __version__ = "10.3.0"
    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
    MemoryPoolType = SimpleNamespace(WORKSPACE="workspace")
    TensorIOMode = SimpleNamespace(INPUT="input")

    def __init__(self, driver):
        self.__name__, self.driver = "tensorrt", driver
        self.built, self.kernels_compiled, self.fault = [], 0, 0.0

    def become_rtx(self):
        self.__name__, self.IRuntimeCache = "tensorrt_rtx", KernelCache

    def Builder(self, logger):
        def create_network(flags):
            demand(flags == 2, "precision comes from the graph only in a strongly typed network")
            return SimpleNamespace()

        def create_builder_config():
            return SimpleNamespace(limits=(limits := {}), set_memory_pool_limit=limits.__setitem__)

        def build_serialized_network(network, config):
            self.built.append(config)
            return memoryview(network.content)

        functions = create_network, create_builder_config, build_serialized_network
        return SimpleNamespace(**{function.__name__: function for function in functions})

    def OnnxParser(self, network, logger):
        def parse(content):
            plan = Plan(self, content)
            outputs = [SimpleNamespace(name=name, shape=plan.shapes[name]) for name in plan.outputs]
            network.content, network.num_outputs, network.get_output = content, len(outputs), outputs.__getitem__
            return True

        return SimpleNamespace(parse=parse)

    def Runtime(self, logger):
        def deserialize_cuda_engine(content):
            self.driver.demand_context()
            return Plan(self, content) if content in SESSIONS else None

        return SimpleNamespace(deserialize_cuda_engine=deserialize_cuda_engine)


def install(monkeypatch):
    """Make this a machine with TensorRT and no torch, and return that module."""
    trt = TensorRt(Driver())
    monkeypatch.setattr(cuda, "_driver", lambda: trt.driver)
    monkeypatch.setattr(cuda, "_context", cache(cuda._context.__wrapped__))
    monkeypatch.setattr(tensorrt_engine, "_library", lambda: (trt, "logger"))
    monkeypatch.setattr(backends.Route, "obstacle", lambda route: "none" if route.backend == "torch" else None)
    return trt
