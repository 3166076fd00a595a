"""Single stages: decoding, voxel grids and the published networks."""

from __future__ import annotations

import importlib
import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evfi_ros.benchmark.streams import StreamRun
from evfi_ros.benchmark.workload import Case, Row, seconds_each
from evfi_ros.engines import backends
from evfi_ros.engines.base import compare
from evfi_ros.engines.cuda import has_gpu
from evfi_ros.errors import EvfiError, require
from evfi_ros.events.evt3 import Evt3Decoder
from evfi_ros.events.messages import PACKET_TYPES
from evfi_ros.events.voxels import fill_voxels
from evfi_ros.events.wire import WireReader
from evfi_ros.items import Array, Events, Frame, Size
from evfi_ros.recordings.bag_storage import BagStorage
from evfi_ros.stream.renderer import Renderer
from evfi_ros.stream.settings import Settings

_BINS = 16
_MOST_PACKETS = 2000


def _evt3_payloads(bag: Path) -> tuple[list[Array], Size]:
    storage, payloads = BagStorage(bag, print), list[Array]()
    for _, _, data in storage.messages([x for x in storage.topics if x.type in PACKET_TYPES][:1], 0, storage.end):
        wire = WireReader(data, ros1=storage.ros1)
        wire.header()
        height, width, _, _ = (wire.number(code) for code in "IIQQ")
        if wire.text() != "evt3" or len(payloads) == _MOST_PACKETS:
            break
        wire.number("B")
        payloads.append(np.frombuffer(wire.block().tobytes(), "<u2"))
    if not payloads:
        raise EvfiError(f"{bag}: has no EVT3 packets")
    return payloads, (width, height)


def decoding(bag: Path) -> list[Row]:
    payloads, size = _evt3_payloads(bag)
    raw = [words.tobytes() for words in payloads]

    count = len(Evt3Decoder().decode(np.concatenate(payloads), size)[0][0])

    def ours() -> None:
        decoder = Evt3Decoder()
        for words in payloads:
            decoder.decode(words, size)

    def peer() -> None:
        decoder = importlib.import_module("evt3").Decoder(*size)
        for data in raw:
            decoder.feed(data)

    has_peer = importlib.util.find_spec("evt3") is not None
    rates = [count / 1e6 / seconds for seconds in seconds_each(ours, *[peer] * has_peer)]
    return [Row("EVT3 decoding", bag.name, "Mev", rates[0], *(("evt3", rates[1]) if has_peer else ()))]


def voxels(case: Case) -> list[Row]:
    events = Events.join([item for item in case.items(1) if isinstance(item, Events)])
    (width, height), grid = case.size, np.zeros(_BINS * case.size[0] * case.size[1], np.float32)

    def shares() -> tuple[Array, Array]:
        position = (_BINS - 1) * (events.t - events.t[0]) / (events.t[-1] - events.t[0])
        lower = np.minimum(position.astype(np.int64), _BINS - 2)
        sign, index = events.p * np.float32(2) - 1, (lower * height + events.y) * width + events.x
        upper = sign * (position - lower).astype(np.float32)
        return np.concatenate([index, index + height * width]), np.concatenate([sign - upper, upper])

    peers: dict[str, Callable[[], object]] = {"np.add.at": lambda: np.add.at(grid, *shares())}
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        peers["index_add_"] = lambda: torch.from_numpy(grid).index_add_(0, *map(torch.from_numpy, shares()))
    ours, *theirs = seconds_each(
        lambda: fill_voxels(grid.reshape(_BINS, height, width), events, case.size), *peers.values()
    )
    best, name = min(zip(theirs, peers, strict=True))
    return [Row("voxel grid", str(case), "Mev", len(events) / 1e6 / ours, name, len(events) / 1e6 / best)]


def network(name: str, case: Case, settings: Settings) -> list[Row]:
    """Time a published network, from events to a frame, beside itself in eager FP32. Its weights are random."""
    torch = require("torch", "torch", "timing the published networks")
    from evfi_ros.networks import checkpoints

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.store(weights := Path(folder, "random.safetensors"), name, checkpoints.build(name, {}))
        renderers = [Renderer(settings.model_copy(update={"weights": weights})) for _ in range(2)]
        in_fp32 = partial(backends.torch_eager, device="cuda" if has_gpu() else "cpu")
        renderers[1].engines.use(backends.Route("torch", "eager FP32", in_fp32))
        items = list(replace(case, colour=True).items(1 + 2 * renderers[0].model.context))
        keyframes = [item for item in items if isinstance(item, Frame)]
        engines = [renderer.engines.build(keyframes[0], quiet=True) for renderer in renderers]
    events, middle = Events.join([item for item in items if isinstance(item, Events)]), keyframes[-1].t // 2
    ours, eager = seconds_each(*(partial(renderer.render, keyframes, events, middle) for renderer in renderers))
    difference = 255 * compare(engines[0], engines[1], renderers[0].engines.spec(case.size, colour=True).probe)
    details: dict[str, float | str] = {"backend": engines[0].description, "grey levels apart": round(difference, 4)}
    size = "{}x{}".format(*case.size)
    rows = [Row(name, size, "frames", 1 / ours, "eager FP32", 1 / eager, 1000 * ours, details=details)]
    if name == "cbmnet":
        (seconds,) = seconds_each(realtime := StreamRun(case, Settings(threads=settings.threads)))
        rows.append(Row("realtime", str(case), "frames", len(realtime.latencies) / seconds, "eager cbmnet", 1 / eager))
    return rows
