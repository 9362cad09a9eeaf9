"""A whole row of float32 factors as one value in registers, with +, −, × and ÷ lane by lane.

A row is a multiple of 16 wide, which is a cache line. As in `simd`, its width is part of its type:
it enters a kernel as a tuple with a zero for every 16 lanes.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_WORD = ir.IntType(32)


class _Row(types.Type):
    def __init__(self, n_vectors: int) -> None:
        self.n_vectors = n_vectors
        super().__init__(name=f"float32x{LANES}x{n_vectors}")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _Row) -> None:
        # Not one long vector: unless its length is a power of two, LLVM breaks it into scalars.
        super().__init__(manager, row, ir.ArrayType(_VECTOR, row.n_vectors))


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, row: _Row) -> list[Any]:
    """Those of a row's vectors, for arguments that start (C-ordered table, position)."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    rows = builder.bitcast(data, context.get_value_type(row).as_pointer())
    return [builder.gep(rows, [position, _WORD(i)]) for i in range(row.n_vectors)]


def _vectors(context: Any, builder: Any, value: Any, given: Any, row: _Row) -> list[Any]:
    """Those of a row, or of a number repeated in every lane."""
    if isinstance(given, _Row):
        return cgutils.unpack_tuple(builder, value, row.n_vectors)
    scalar = context.cast(builder, value, given, types.float32)
    first = builder.insert_element(_VECTOR(None), scalar, _WORD(0))
    return [builder.shuffle_vector(first, first, ir.VectorType(_WORD, LANES)(None))] * row.n_vectors


@intrinsic
def load(typing_context: Any, table: Any, position: Any, width: Any) -> Any:
    """`table[position]`."""
    row = _Row(len(width))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, row)
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in addresses])

    return row(table, position, width), generate


@intrinsic
def store(typing_context: Any, table: Any, position: Any, row: Any) -> Any:
    """`table[position] = row`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for i, address in enumerate(_addresses(context, builder, signature, arguments, row)):
            builder.store(builder.extract_value(arguments[2], i), address, align=4)

    return types.void(table, position, row), generate


@intrinsic
def prefetch(typing_context: Any, table: Any, position: Any, width: Any) -> Any:
    """Start to bring `table[position]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _WORD, _WORD, _WORD])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_keep, as_data = _WORD(0), _WORD(3), _WORD(1)
        for address in _addresses(context, builder, signature, arguments, _Row(len(width))):
            start = builder.bitcast(address, cgutils.voidptr_t)
            builder.call(hint, [start, to_read, to_keep, as_data])

    return types.void(table, position, width), generate


@intrinsic
def dot(typing_context: Any, left: Any, right: Any) -> Any:
    """The sum of `left * right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [cgutils.unpack_tuple(builder, row, left.n_vectors) for row in arguments]
        products = map(partial(builder.fmul, flags=["contract"]), *operands)
        total = reduce(partial(builder.fadd, flags=["contract"]), products)
        add_lanes = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR]),
            f"llvm.vector.reduce.fadd.v{LANES}f32",
        )
        return builder.call(add_lanes, [ir.FloatType()(-0.0), total], fastmath=["reassoc"])

    return types.float32(left, right), generate


def _define(instruction: str, *operations: Callable[..., Any]) -> None:
    """Give rows an operator. A number on either side stands for every lane."""

    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        row = left if isinstance(left, _Row) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            typed = zip(arguments, signature.args, strict=True)
            operands = [_vectors(context, builder, value, given, row) for value, given in typed]
            emit = partial(getattr(builder, instruction), flags=["contract"])
            return cgutils.pack_array(builder, list(map(emit, *operands)))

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
