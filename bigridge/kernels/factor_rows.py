"""A whole row of float32 factors as one value in registers, with +, −, × and ÷ lane by lane.

A row is a multiple of 16 wide, which is a cache line. As in `simd`, its width is part of its type:
it enters a kernel as a tuple with a zero for every 16 lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16


class _Row(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"float32x{width}")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _Row) -> None:
        super().__init__(manager, row, ir.VectorType(ir.FloatType(), row.width))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, row: _Row) -> Any:
    """The address of a row, for arguments that start (C-ordered table, position)."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.mul(
        context.cast(builder, arguments[1], signature.args[1], types.intp),
        context.get_constant(types.intp, row.width),
    )
    return builder.bitcast(builder.gep(data, [first]), context.get_value_type(row).as_pointer())


@intrinsic
def load(typing_context: Any, table: Any, position: Any, width: Any) -> Any:
    """`table[position]`."""
    row = _Row(LANES * len(width))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, row), align=4)

    return row(table, position, width), generate


@intrinsic
def store(typing_context: Any, table: Any, position: Any, row: Any) -> Any:
    """`table[position] = row`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, row), align=4)

    return types.void(table, position, row), generate


@intrinsic
def prefetch(typing_context: Any, table: Any, position: Any, width: Any) -> Any:
    """Start to bring `table[position]` into the cache."""
    row = _Row(LANES * len(width))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _pointer(context, builder, signature, arguments, row)
        start, word = builder.bitcast(address, cgutils.voidptr_t), ir.IntType(32)
        hint = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.VoidType(), [start.type, word, word, word]),
            "llvm.prefetch.p0",
        )
        to_read, to_keep, as_data = word(0), word(3), word(1)
        for byte in range(0, 4 * row.width, 4 * LANES):
            builder.call(hint, [builder.gep(start, [word(byte)]), to_read, to_keep, as_data])

    return types.void(table, position, width), generate


@intrinsic
def dot(typing_context: Any, left: Any, right: Any) -> Any:
    """The sum of `left * right`, added as a tree."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = builder.fmul(*arguments, flags=["contract"])

        def lanes(start: int) -> Any:
            picks = ir.Constant(
                ir.VectorType(ir.IntType(32), LANES), [*range(start, start + LANES)]
            )
            return builder.shuffle_vector(products, products, picks)

        total = lanes(0)
        for start in range(LANES, left.width, LANES):
            total = builder.fadd(total, lanes(start), flags=["contract"])
        reduce = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.FloatType(), [ir.FloatType(), total.type]),
            f"llvm.vector.reduce.fadd.v{LANES}f32",
        )
        return builder.call(reduce, [ir.FloatType()(-0.0), total], fastmath=["reassoc"])

    return types.float32(left, right), generate


def _as_row(context: Any, builder: Any, value: Any, given: Any, row: _Row) -> Any:
    if isinstance(given, _Row):
        return value
    blank = ir.Constant(context.get_value_type(row), None)
    scalar = context.cast(builder, value, given, types.float32)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    all_from_first = ir.Constant(ir.VectorType(ir.IntType(32), row.width), None)
    return builder.shuffle_vector(first, blank, all_from_first)


def _define(instruction: str, *operations: Callable[..., Any]) -> None:
    """Give rows an operator. A number on either side stands for every lane."""

    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        row = left if isinstance(left, _Row) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            typed = zip(arguments, signature.args, strict=True)
            operands = [_as_row(context, builder, value, given, row) for value, given in typed]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return row(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's
        if isinstance(left, _Row) or isinstance(right, _Row):
            return lambda left, right: apply(left, right)

    for operation in operations:
        overload(operation)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
