"""What an engine needs of a GPU, and the memory through which data goes to it and back."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from evfi_ros.engines.base import Feed
from evfi_ros.items import Array

Memory: TypeAlias = Any  # Bytes on a device. It has a length, and can be sliced.
Work: TypeAlias = Callable[[], object]

_ALIGNMENT = 256  # TensorRT wants this of every tensor's address.


class Device:
    """One queue of work. Copies and launches return at once, so their host memory is in use until `wait`."""

    def active(self) -> AbstractContextManager[object]:
        """Let this thread call the other methods. An engine is built on one thread and run on others."""
        raise NotImplementedError

    def allocate(self, size: int) -> Memory:
        raise NotImplementedError

    def pin(self, size: int) -> Array:
        """Return bytes on the host that the device reaches by itself. They last as long as the array."""
        raise NotImplementedError

    def upload(self, target: Memory, source: Array) -> None:
        raise NotImplementedError

    def download(self, target: Array, source: Memory) -> None:
        raise NotImplementedError

    def copy(self, target: Memory, source: Memory) -> None:
        raise NotImplementedError

    def record(self, work: Work) -> Work:
        """Do `work`, and return what repeats it in one launch, on the same memory."""
        raise NotImplementedError

    def wait(self) -> None:
        raise NotImplementedError


class Pool:
    """Memory that is used again when its borrower is gone, because allocating it would stall the device."""

    def __init__(self, device: Device, allocate: Callable[[int], Memory]) -> None:
        self._device, self._allocate, self._allocated = device, allocate, list[int]()
        self._free = defaultdict[int, deque[Memory]](deque)

    @property
    def lent_bytes(self) -> int:
        return sum(self._allocated) - sum(size * len(blocks) for size, blocks in self._free.copy().items())

    def _take(self, size: int) -> Memory:
        try:
            return self._free[size].pop()
        except IndexError:
            with self._device.active():
                block = self._allocate(size)
            self._allocated.append(size)
            return block

    def _lend(self, block: Memory, borrower: object) -> None:
        weakref.finalize(borrower, _give_back, weakref.ref(self._free[len(block)]), block).atexit = False

    def lend_to(self, borrower: object, size: int) -> Memory:
        self._lend(block := self._take(size), borrower)
        return block

    def lend_array(self, size: int) -> Array:
        """Return bytes on the host, which come back when the last view of them is gone."""
        block = self._take(size)
        array = np.frombuffer(block.data, np.uint8)  # The views of a plain view would refer to `block` instead.
        self._lend(block, array)
        return array


def _give_back(free: weakref.ref[deque[Memory]], block: Memory) -> None:
    """A frame may outlast its engine, and must not keep the rest of the pool."""
    if (blocks := free()) is not None:
        blocks.append(block)


def is_picture(x: Array) -> bool:
    return x.dtype.kind == "u"


def shaped(block: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return bytes as a 1 x C x H x W tensor. A picture's colours lie side by side, as a camera's do."""
    values = block.view(dtype)
    return values.reshape(*shape[2:], -1).transpose(2, 0, 1)[None] if is_picture(values) else values.reshape(shape)


class Layout:
    """Where tensors like those of `feed` lie in one block, so that one copy moves them all."""

    def __init__(self, feed: Feed) -> None:
        self._kinds = {name: (x.shape, x.dtype) for name, x in feed.items()}
        self.spans, self.size = dict[str, slice](), 0
        for name, x in feed.items():
            start = self.size + -self.size % _ALIGNMENT
            self.spans[name], self.size = slice(start, start + x.nbytes), start + x.nbytes

    def views(self, block: Array) -> Feed:
        return {name: shaped(block[span], *self._kinds[name]) for name, span in self.spans.items()}
