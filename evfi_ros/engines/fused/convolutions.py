"""The convolutions of one step: an entry from several sources, a residual body, and a head."""

from __future__ import annotations

import numpy as np

from evfi_ros.engines.fused.lanes import (
    BLOCK,
    LANES,
    Lanes,
    add_products,
    evens,
    interleaved,
    load,
    no_sums,
    odds,
    store,
    store_sums,
)
from evfi_ros.engines.fused.layers import Layers
from evfi_ros.engines.fused.planes import Planes, allocate, expect, inlined, inside, planes_kernel
from evfi_ros.items import Array

# Winograd's F(4, 3), down the columns: four rows of results from six products in place of twelve.
_WINOGRAD = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_PRODUCTS = 6
_TAPS = 4
_PICTURES = 5


def _blocks(weights: Array) -> Planes:
    """Turn outputs x A x B x taps into a plane for each block of outputs and each A, with a row for each B."""
    padded = np.pad(weights, [(0, -len(weights) % BLOCK), (0, 0), (0, 0), (0, 0)]).astype(np.float32)
    by_block = padded.reshape(-1, BLOCK, *weights.shape[1:]).transpose(0, 2, 3, 4, 1)
    return np.ascontiguousarray(by_block).reshape(-1, weights.shape[2], weights.shape[3] * BLOCK)


def pointwise_weights(matrix: Array) -> Planes:
    return _blocks(matrix.reshape(len(matrix), 1, -1, 1))


def allocate_blocks(count: int, height: int, width: int) -> Planes:
    """Return planes for a convolution's result, which is written in whole blocks."""
    return allocate(count + -count % BLOCK, height, width)[:count]


def as_planes(values: Array) -> Planes:
    row = np.zeros((1, 1, len(values) + BLOCK), np.float32)
    row[0, 0, : len(values)] = values
    return row


def trunk_weights(layers: Layers, from_maps: Array, stride: int, depth: int) -> tuple[Planes, Planes, Planes, Planes]:
    """Return the weights of `entry`, for pictures and for maps, and the weights and biases of all `residual` layers."""
    width, taps, body = len(from_maps), 2 + stride, [layers / "body" / index for index in range(depth)]
    from_pictures = (layers / "from_pictures").weight(width, _PICTURES, taps, taps)
    transformed = [_blocks(np.einsum("mr,oirt->omit", _WINOGRAD, x.weight(width, width, 3, 3))) for x in body]
    return (
        _blocks(np.pad(from_pictures, [(0, 0), (0, 0), (0, _TAPS - taps), (0, _TAPS - taps)])),
        pointwise_weights(from_maps),
        np.array(transformed, np.float32).reshape(-1, width, 3 * BLOCK),
        np.array([x.bias(width) for x in body], np.float32).reshape(-1, 1, width),
    )


def allocate_scratch(width: int) -> Planes:
    """Return room for the tiles that `entry` and `residual` work on, and after them for a block of sums."""
    return allocate(_PRODUCTS + BLOCK, max(width, _PRODUCTS), _TAPS * LANES)


@inlined
def _leaky(x: Lanes) -> Lanes:
    return max(x, x * 0.1)


@inlined
def _weighted_rows(maps: Planes, y: int, x: int, weights: Planes, block: int, start: Lanes) -> tuple[Lanes, Lanes]:
    upper = lower = start
    for source in range(len(maps)):
        upper = add_products(upper, load(maps, source, y, x), weights, block, source, 0)
        lower = add_products(lower, load(maps, source, y + 1, x), weights, block, source, 0)
    return upper, lower


@planes_kernel
def pointwise(maps: Planes, weights: Planes, bias: Planes, result: Planes) -> None:
    for y in range(0, maps.shape[1], 2):
        for x in range(0, maps.shape[2], LANES):
            for block in range(len(weights)):
                start = add_products(no_sums(), 1.0, bias, 0, 0, block * BLOCK)
                upper, lower = _weighted_rows(maps, y, x, weights, block, start)
                store_sums(result, block * BLOCK, y, x, upper)
                store_sums(result, block * BLOCK, y + 1, x, lower)


@inlined
def _gather_taps(pictures: Planes, stride: int, y: int, x: int, taps: Planes) -> None:
    for part in range(stride):
        expect(pictures, stride * (y + 2) + 1, stride * x + part * LANES, 2 * stride)
    for source in range(len(pictures)):
        for row in range(_TAPS + stride):
            for tap in range(0, _TAPS, 2):
                line, start = stride * y + row - 1, stride * x + tap - 1
                first = inside(pictures, source, line, start)
                second = inside(pictures, source, line, start + (LANES if stride == 2 else 1))
                if stride == 2:
                    first, second = evens(first, second), odds(first, second)
                store(taps, row, source, tap * LANES, first)
                store(taps, row, source, (tap + 1) * LANES, second)


@planes_kernel
def entry(
    pictures: Planes,
    misfit: Planes,
    from_pictures: Planes,
    maps: Planes,
    from_maps: Planes,
    inherited: Planes,
    taps: Planes,
    features: Planes,
    top: int,
    bottom: int,
) -> None:
    """Make the `features` from row `top`, which is even. `inherited` has the bias, and is of their size or half."""
    count, height, width = features.shape
    stride, sources, is_coarser = pictures.shape[1] // height, len(pictures) + len(misfit), inherited.shape[1] < height
    for y in range(top, bottom, 2):
        for x in range(0, width, LANES):
            expect(maps, y + 2, x, 2)
            expect(features, y + 2, x, 2)
            expect(inherited, (y + 2) >> is_coarser, x >> is_coarser, 2 - is_coarser)
            _gather_taps(pictures, stride, y, x, taps)
            _gather_taps(misfit, stride, y, x, taps[:, len(pictures) :])
            for block in range(len(from_maps)):
                upper, lower = _weighted_rows(maps, y, x, from_maps, block, no_sums())
                for source in range(sources):
                    plane = block * sources + source
                    for row in range(_TAPS):
                        for tap in range(_TAPS):
                            above = load(taps, row, source, tap * LANES)
                            below = load(taps, row + stride, source, tap * LANES)
                            upper = add_products(upper, above, from_pictures, plane, row, tap * BLOCK)
                            lower = add_products(lower, below, from_pictures, plane, row, tap * BLOCK)
                store_sums(features, block * BLOCK, y, x, upper)
                store_sums(features, block * BLOCK, y + 1, x, lower)
            for plane in range(count):
                for row in range(2):
                    added = load(inherited, plane, (y + row) >> is_coarser, x >> is_coarser)
                    added = interleaved(added, added) if is_coarser else added
                    store(features, plane, y + row, x, _leaky(load(features, plane, y + row, x) + added))


@inlined
def _transform(features: Planes, y: int, x: int, tiles: Planes, column: int) -> None:
    for plane in range(len(features)):
        a, b, c = inside(features, plane, y - 1, x), inside(features, plane, y, x), inside(features, plane, y + 1, x)
        d, e, f = (
            inside(features, plane, y + 2, x),
            inside(features, plane, y + 3, x),
            inside(features, plane, y + 4, x),
        )
        store(tiles, 0, plane, column, a * 4.0 - c * 5.0 + e)
        store(tiles, 1, plane, column, (e - c * 4.0) + (d - b * 4.0))
        store(tiles, 2, plane, column, (e - c * 4.0) - (d - b * 4.0))
        store(tiles, 3, plane, column, (e - c) + (d - b) * 2.0)
        store(tiles, 4, plane, column, (e - c) - (d - b) * 2.0)
        store(tiles, 5, plane, column, b * 4.0 - d * 5.0 + f)


@inlined
def _transform_back(sums: Planes, plane: int, x: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    a, b, c = load(sums, plane, 0, x), load(sums, plane, 1, x), load(sums, plane, 2, x)
    d, e, f = load(sums, plane, 3, x), load(sums, plane, 4, x), load(sums, plane, 5, x)
    return a + (b + c) + (d + e), (b - c) + (d - e) * 2.0, (b + c) + (d + e) * 4.0, (b - c) + (d - e) * 8.0 + f


@planes_kernel
def residual(
    features: Planes, body: Planes, biases: Planes, layer: int, tiles: Planes, result: Planes, top: int, bottom: int
) -> None:
    """A 3x3 convolution, added to its input. It takes two tiles at a time, each of four rows of one vector."""
    count, _, width = features.shape
    across, sums, blocks = (width + LANES - 1) // LANES, tiles[_PRODUCTS:], (count + BLOCK - 1) // BLOCK
    last, weights = across * ((bottom + 3) // 4) - 1, body[layer * blocks * _PRODUCTS :]
    for first in range(across * (top // 4), last + 1, 2):
        second = min(first + 1, last)
        places = (first // across * 4, first % across * LANES), (second // across * 4, second % across * LANES)
        for part in range(2):
            y, x = places[part]
            expect(features, y + 5, x, 4)
            expect(result, y + 4, x, 4)
            for half in range(2):
                _transform(features, y, x + half * LANES - 1, tiles, (2 * part + half) * LANES)
        for block in range(blocks):
            for product in range(_PRODUCTS):
                left = right = no_sums()
                plane = block * _PRODUCTS + product
                for source in range(count):
                    for tap in range(3):
                        one, other = load(tiles, product, source, tap), load(tiles, product, source, 2 * LANES + tap)
                        left = add_products(left, one, weights, plane, source, tap * BLOCK)
                        right = add_products(right, other, weights, plane, source, tap * BLOCK)
                store_sums(sums, 0, product, 0, left)
                store_sums(sums, 0, product, LANES, right)
            for part in range(2):
                y, x = places[part]
                for plane in range(block * BLOCK, min((block + 1) * BLOCK, count)):
                    rows, offset = _transform_back(sums, plane - block * BLOCK, part * LANES), biases[layer, 0, plane]
                    for row in range(4):
                        store(result, plane, y + row, x, _leaky(rows[row] + offset + load(features, plane, y + row, x)))
