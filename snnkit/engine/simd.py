"""Vector instructions for the inner loops that the compiler does not vectorise well.

They are written as LLVM vectors, which it maps to whatever the processor has. None checks bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils as _cgutils

# Numba's stubs leave these untyped, or do not know that an intrinsic's first argument is implicit.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic
cgutils: Any = _cgutils

SCAN = 64
"""The values that `nonzero_bits` looks at."""
_INT16, _INT32 = ir.IntType(16), ir.IntType(32)
_INDEX = types.int64


def _row_adder(alike: bool) -> Callable[..., Any]:
    def add(
        _: Any, sums: Any, at: Any, weights: Any, start: Any, width: Any, mask: Any, spikes: Any
    ) -> Any:
        return types.void(sums, _INDEX, weights, _INDEX, _INDEX, _INDEX, spikes), generate

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums, at, weights, start, width, mask, spikes = unboxed(context, builder, signature, args)

        def spike(index: Any) -> list[Any]:
            pair = load_lanes(builder, spikes, index, 2)
            return [builder.extract_element(pair, _INT32(i)) for i in (0, 1)]

        def scaled(row: Any, value: Any) -> Any:
            return builder.mul(row, spread(builder, value, row.type))

        def added(before: Any, done: Any) -> Any:
            vector = ir.VectorType(_INT16, before.type.count) if alike else before.type
            total = cgutils.alloca_once(builder, vector)
            builder.store(vector(None) if alike else before, total)
            pairs = cgutils.for_range_slice(builder, at.type(0), spikes.nitems, at.type(2))
            with pairs as (index, _):
                offset, value = spike(index)
                first = builder.add(builder.add(start, done), offset)
                row = _weights(builder, weights, first, mask, vector)
                row = row if alike else scaled(row, value)
                builder.store(builder.add(builder.load(total), row), total)
            if not alike:
                return builder.load(total)
            widened = builder.sext(builder.load(total), before.type)
            return builder.add(before, scaled(widened, spike(at.type(0))[1]))

        _update_in_blocks(builder, sums, at, width, added)

    return intrinsic(add)


add_rows = _row_adder(alike=False)
"""`add_rows(sums, at, weights, start, width, mask, spikes)` keeps its totals in registers:

for offset, value in spikes:
    sums[at:][:width] += value * (weights[start + offset :][:width] & mask)
"""
add_alike_rows = _row_adder(alike=True)
"""The same in 16 bits, so twice as wide, for at most `MOST_ALIKE` spikes of one value."""
MOST_ALIKE = 128


@intrinsic
def add_products(
    _: Any, sums: Any, at: Any, weights: Any, start: Any, scale: Any, mask: Any, values: Any
) -> Any:
    """`sums[at:][:n] += scale * values * (weights[start:][:n] & mask)`, for `n` values."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums, at, weights, start, scale, mask, values = unboxed(context, builder, signature, args)

        def added(before: Any, done: Any) -> Any:
            row = _weights(builder, weights, builder.add(start, done), mask, before.type)
            row = builder.mul(row, spread(builder, scale, before.type))
            return builder.add(
                before, builder.mul(row, load_lanes(builder, values, done, row.type.count))
            )

        _update_in_blocks(builder, sums, at, values.nitems, added)

    return types.void(sums, _INDEX, weights, _INDEX, _INDEX, _INDEX, values), generate


@intrinsic
def nonzero_bits(_: Any, values: Any, start: Any) -> Any:
    """A mask whose bit `i` says whether `values[start + i]` is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, start = unboxed(context, builder, signature, args)
        block = load_lanes(builder, values, start, SCAN)
        real = isinstance(signature.args[0].dtype, types.Float)
        differs = builder.fcmp_ordered if real else builder.icmp_signed
        return builder.bitcast(differs("!=", block, block.type(None)), ir.IntType(SCAN))

    return types.int64(values, _INDEX), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


def _update_in_blocks(builder: Any, sums: Any, at: Any, width: Any, update: Any) -> None:
    """Cover `sums[at:][:width]` with the widest vectors that fit: each becomes `update(it, i)`."""

    def block(done: Any, lanes: int) -> None:
        place = _vector_at(builder, sums, builder.add(at, done), lanes)
        builder.store(update(builder.load(place, align=1), done), place, align=1)

    def whole(lanes: int) -> Any:
        return builder.and_(width, width.type(-lanes))

    with cgutils.for_range_slice(builder, at.type(0), whole(128), at.type(128)) as (done, _):
        block(done, 128)
    for widths in ((64, 32, 16), (8, 4, 2, 1)):  # one test skips the narrow vectors
        with builder.if_then(builder.icmp_signed("!=", whole(widths[-1]), whole(2 * widths[0]))):
            for lanes in widths:
                with builder.if_then(builder.icmp_signed("!=", whole(lanes), whole(2 * lanes))):
                    block(whole(2 * lanes), lanes)


def _weights(builder: Any, weights: Any, start: Any, mask: Any, vector: Any) -> Any:
    row = builder.sext(load_lanes(builder, weights, start, vector.count), vector)
    return builder.and_(row, spread(builder, mask, vector))


def load_lanes(builder: Any, array: Any, index: Any, lanes: int) -> Any:
    return builder.load(_vector_at(builder, array, index, lanes), align=1)


def unboxed(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, arg) if isinstance(kind, types.Array) else arg
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _vector_at(builder: Any, array: Any, index: Any, lanes: int) -> Any:
    vector = ir.VectorType(array.data.type.pointee, lanes)
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


def spread(builder: Any, value: Any, vector: Any) -> Any:
    """A vector with `value`, cut to its element type, in every lane."""
    first = builder.insert_element(vector(None), builder.trunc(value, vector.element), _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, vector.count)(None))
