"""Reading a pixel's neighbourhood with one vector instruction a row. It checks no bounds."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types

from snnkit.engine.simd import cgutils, intrinsic, load_lanes, spread, unboxed

OVERREAD = 3
"""How far past the right of its square `count_around` may read."""


@intrinsic
def count_around(_: Any, values: Any, centre: Any, width: Any, radius: Any, least: Any) -> Any:
    """How many int32 `values` within a constant `radius` of `centre`, bar it, reach `least`.

    `values` are the rows of an image of this `width`, end to end.
    """
    if not isinstance(radius, types.IntegerLiteral):
        return None  # numba then asks again, with the constant
    reach = radius.literal_value
    side = 2 * reach + 1

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, centre, width, _, least = unboxed(context, builder, signature, args)
        total = ir.IntType(32)(0)
        for left in range(0, side, 8):
            lanes = 8 if side - left > 4 else 4
            vector = ir.VectorType(total.type, lanes)
            limit, counts = spread(builder, least, vector), vector(None)
            for row in range(-reach, reach + 1):
                first = builder.add(builder.mul(width, width.type(row)), width.type(left - reach))
                found = load_lanes(builder, values, builder.add(centre, first), lanes)
                hits = builder.sext(builder.icmp_signed(">=", found, limit), vector)
                if row == 0:
                    others = [-(left + lane != reach) for lane in range(lanes)]
                    hits = builder.and_(hits, vector(others))
                counts = builder.sub(counts, hits)
            inside = vector([-(left + lane < side) for lane in range(lanes)])
            add_up = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(total.type, [vector]),
                f"llvm.vector.reduce.add.v{lanes}i32",
            )
            total = builder.add(total, builder.call(add_up, [builder.and_(counts, inside)]))
        return total

    return types.int32(values, types.uint64, types.int64, radius, types.int64), generate
