"""Vector operations that Numba does not find by itself, in portable LLVM."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

MASK_LANES = 64


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any) -> Any:
    indices = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
    view = context.make_array(kind)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, kind, view, indices)
    return builder.bitcast(item, to.as_pointer())


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(vector, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(ir.IntType(32), lanes)([0] * lanes))


@intrinsic  # type: ignore[untyped-decorator]
def lanes_below(typing: Any, tile: Any, index: Any, bounds: Any, first: Any) -> Any:
    """Bit l is set if the l-th float32 from `tile[index]` is below `bounds[first + l]`.

    `bounds` may also be one number, for all lanes.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), MASK_LANES)
        scores = builder.load(_pointer(context, builder, tile, *args[:2], vector), align=4)
        if isinstance(bounds, types.Array):
            limits = builder.load(_pointer(context, builder, bounds, *args[2:], vector), align=4)
        else:
            limits = _splat(builder, args[2], MASK_LANES)
        return builder.bitcast(builder.fcmp_ordered("<", scores, limits), ir.IntType(MASK_LANES))

    return types.int64(tile, types.UniTuple(types.intp, 2), bounds, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_lane(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
