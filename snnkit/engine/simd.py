"""Vector instructions for the two inner loops that the compiler does not vectorise well.

They are written as LLVM vectors, which it maps to whatever the processor has. None checks bounds.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SCAN = 64
"""The values that `nonzero_bits` looks at."""


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def add_scaled(_: Any, sums: Any, at: Any, weights: Any, start: Any, scale: Any, lanes: Any) -> Any:
    """`sums[at:][:lanes] += scale * weights[start:][:lanes]`, for a literal number of lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count = lanes.literal_value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = _vector_at(context, builder, sums, args[0], args[1], count)
        source = _vector_at(context, builder, weights, args[2], args[3], count)
        total = builder.load(target, align=1)
        lane_0 = ir.VectorType(ir.IntType(32), count)(None)
        factor = builder.insert_element(total.type(None), args[4], ir.IntType(32)(0))
        factor = builder.shuffle_vector(factor, factor, lane_0)
        row = builder.sext(builder.load(source, align=1), total.type)
        builder.store(builder.add(total, builder.mul(row, factor)), target, align=1)

    return types.void(sums, types.intp, weights, types.intp, sums.dtype, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def nonzero_bits(_: Any, values: Any, start: Any) -> Any:
    """A mask whose bit `i` says whether `values[start + i]` is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(_vector_at(context, builder, values, *args, SCAN), align=1)
        return builder.bitcast(builder.icmp_signed("!=", block, block.type(None)), ir.IntType(SCAN))

    return types.int64(values, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
