"""A Numba type for a run of neighbouring pixels in one vector register, which LLVM maps to AVX-512, AVX2 or NEON.

`Lanes` have `+`, `-`, `*`, `/`, `abs`, `min` and `max`, and a number beside them stands for itself in every lane.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typeconv.castgraph import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

Lanes: TypeAlias = Any
# It drops the first parameter, and the result is called with what the other parameters are the types of.
intrinsic = cast("Callable[[Callable[..., Any]], Callable[..., Any]]", numba.extending.intrinsic)

_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES  # type: ignore[attr-defined]
LANES = 16 if "+avx512f" in _FEATURES else 8
BLOCK = LANES // 2  # Output channels that are summed at once, twice over, without running out of registers.

_INT, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)
_FLAGS = ("contract", "nsz")


class _LanesType(types.Type):
    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.unsafe if isinstance(other, types.Number) else None


_LANES = _LanesType("Lanes")
_SUMS = types.UniTuple(_LANES, BLOCK)
_PLACE = (types.intp,) * 3
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _shuffle(builder: Any, first: Any, second: Any, order: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, _INTS(list(order)))


def _spread(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, kind: Any, planes: Any, place: Any) -> Any:
    """Return where a pixel is. Rows are dense, and nothing is checked or wrapped around."""
    array = context.make_array(kind)(context, builder, planes)
    steps = [*cgutils.unpack_tuple(builder, array.strides)[:2], place[2].type(4)]
    address = builder.bitcast(array.data, _BYTES)
    for index, step in zip(place, steps, strict=True):
        address = builder.gep(address, [builder.mul(index, step)])
    return address


def _from_number(context: Any, builder: Any, kind: Any, _: Any, value: Any) -> Any:
    return _spread(builder, context.cast(builder, value, kind, types.float32))


lower_cast(types.Number, _LanesType)(_from_number)


def _define(functions: list[Any], emit: Callable[..., Any], count: int = 2) -> None:
    def signature(*kinds: Any) -> Any:
        return _LANES(*[_LANES] * count) if _LANES in kinds else None

    typer = (lambda a: signature(a)) if count == 1 else (lambda a, b: signature(a, b))
    for function in functions:
        type_callable(function)(lambda _: typer)
        lower_builtin(function, *[_LanesType] * count)(lambda _, builder, __, values: emit(builder, *values))


_define([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
_define([operator.sub, operator.isub], lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_define([operator.mul, operator.imul], lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_define([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
# Both give their second argument for a NaN, so that a clamp always ends inside its bounds.
_define([min], lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define([max], lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define([abs], lambda builder, a: _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, a), 1)


@intrinsic
def load(_: Any, planes: Any, plane: Any, y: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, planes, values[0], values[1:])
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return _LANES(planes, *_PLACE), emit


@intrinsic
def store(_: Any, planes: Any, plane: Any, y: Any, x: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, planes, values[0], values[1:4])
        builder.store(values[4], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.void(planes, *_PLACE, _LANES), emit


@intrinsic
def prefetch(_: Any, planes: Any, plane: Any, y: Any, x: Any) -> Any:
    """Start to fetch a pixel into the second-level cache. Any address will do."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, planes, values[0], values[1:])
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(planes, *_PLACE), emit


@intrinsic
def window(_: Any, band: Any, first_row: Any, height: Any) -> Any:
    """Return planes of that `height`, of which only the rows from `first_row` exist, in the memory of `band`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, zero = context.make_array(band)(context, builder, values[0]), values[1].type(0)
        start = _address(context, builder, band, values[0], [zero, builder.neg(values[1]), zero])
        array.data, array.shape = (
            builder.bitcast(start, array.data.type),
            builder.insert_value(array.shape, values[2], 1),
        )
        return array._getvalue()

    return band(band, types.intp, types.intp), emit


@intrinsic
def everywhere(_: Any, number: Any) -> Any:
    return _LANES(_LANES), lambda _, builder, __, values: values[0]


@intrinsic
def columns(_: Any, x: Any) -> Any:
    """Return x, x + 1, and so on."""
    return _LANES(_LANES), lambda _, builder, __, values: builder.fadd(values[0], _FLOATS(list(range(LANES))))


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return _LANES(*[_LANES] * 4), emit


@intrinsic
def up_to(_: Any, lanes: Any, x: Any, width: Any) -> Any:
    """Return the `lanes` from column `x`, with zeros before column 0 and from `width` on."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        first, end = (_spread(builder, builder.trunc(value, _INT)) for value in values[1:])
        kept = builder.icmp_unsigned("<", builder.add(first, _INTS(list(range(LANES)))), end)
        return builder.select(kept, values[0], _FLOATS(None))

    return _LANES(_LANES, types.intp, types.intp), emit


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    return _LANES(_LANES), lambda _, builder, __, values: _call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, *values)


@intrinsic
def whole(_: Any, lanes: Any) -> Any:
    """Round toward zero."""
    return _LANES(_LANES), lambda _, builder, __, values: builder.sitofp(builder.fptosi(values[0], _INTS), _FLOATS)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        return _call(builder, name, ir.FloatType(), ir.FloatType()(0), values[0])

    return types.float32(_LANES), emit


def _rearranging(order: Iterable[int]) -> Any:
    """Return a function that picks these lanes from two vectors laid end to end."""
    chosen = list(order)
    return intrinsic(
        lambda _, a, b: (
            _LANES(_LANES, _LANES),
            lambda _, builder, __, values: _shuffle(builder, values[0], values[1], chosen),
        )
    )


evens = _rearranging(range(0, 2 * LANES, 2))
odds = _rearranging(range(1, 2 * LANES, 2))
interleaved = _rearranging(lane // 2 + lane % 2 * LANES for lane in range(LANES))  # Their first halves.


def _stretching(factor: int) -> Any:
    """Return a function that enlarges bilinearly. The first lane of its argument is the pixel before the stretch."""
    places = [(lane + 0.5) / factor + 0.5 for lane in range(LANES)]

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        left, right = (
            _shuffle(builder, values[0], values[0], (int(place) + side for place in places)) for side in (0, 1)
        )
        rise = builder.fmul(builder.fsub(right, left), _FLOATS([place % 1 for place in places]), flags=_FLAGS)
        return builder.fadd(left, rise, flags=_FLAGS)

    return intrinsic(lambda _, lanes: (_LANES(_LANES), emit))


stretched_twice, stretched_four_times = _stretching(2), _stretching(4)


@intrinsic
def gather_pairs(_: Any, planes: Any, plane: Any, first_row: Any, rows: Any, starts: Any) -> Any:
    """Return the pixels at `rows` below `first_row` and at the columns `starts`, and those to their right."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        base = _address(context, builder, planes, values[0], [*values[1:3], values[1].type(0)])
        row_bytes = cgutils.unpack_tuple(builder, context.make_array(planes)(context, builder, values[0]).strides)[1]
        down, across = (builder.fptosi(value, _INTS) for value in values[3:])
        row_step = _spread(builder, builder.trunc(builder.ashr(row_bytes, row_bytes.type(2)), _INT))
        offsets, pair = builder.add(builder.mul(down, row_step), across), ir.IntType(64)
        pairs = ir.VectorType(pair, LANES)(ir.Undefined)
        for lane in map(_INT, range(LANES)):
            offset = builder.zext(builder.extract_element(offsets, lane), pair)
            address = builder.gep(builder.bitcast(base, ir.FloatType().as_pointer()), [offset])
            pairs = builder.insert_element(
                pairs, builder.load(builder.bitcast(address, pair.as_pointer()), align=4), lane
            )
        both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
        return cgutils.pack_array(
            builder, [_shuffle(builder, both, both, range(side, 2 * LANES, 2)) for side in (0, 1)]
        )

    return types.UniTuple(_LANES, 2)(planes, types.intp, types.intp, _LANES, _LANES), emit


@intrinsic
def no_sums(_: Any) -> Any:
    return _SUMS(), lambda _, builder, __, values: cgutils.pack_array(builder, [_FLOATS(None)] * BLOCK)


@intrinsic
def add_products(_: Any, sums: Any, lanes: Any, weights: Any, plane: Any, row: Any, start: Any) -> Any:
    """Return each of `sums` plus `lanes` times its own weight, from `BLOCK` neighbours in `weights`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = builder.bitcast(_address(context, builder, weights, values[2], values[3:]), ir.FloatType().as_pointer())
        results = []
        for index, before in enumerate(cgutils.unpack_tuple(builder, values[0])):
            weight = _spread(builder, builder.load(builder.gep(first, [_INT(index)])))
            results.append(builder.fadd(before, builder.fmul(values[1], weight, flags=_FLAGS), flags=_FLAGS))
        return cgutils.pack_array(builder, results)

    return _SUMS(_SUMS, _LANES, weights, *_PLACE), emit


@intrinsic
def store_sums(_: Any, planes: Any, plane: Any, y: Any, x: Any, sums: Any) -> Any:
    """Store into `BLOCK` planes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for index, lanes in enumerate(cgutils.unpack_tuple(builder, values[4])):
            place = [builder.add(values[1], values[1].type(index)), *values[2:4]]
            address = _address(context, builder, planes, values[0], place)
            builder.store(lanes, builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.void(planes, *_PLACE, _SUMS), emit
