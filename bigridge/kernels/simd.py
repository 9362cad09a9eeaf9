"""A short vector of float64 in registers, for kernels with several right-hand sides.

LLVM leaves a loop over eight right-hand sides scalar when the row comes from an index array.
These intrinsics state the vector instructions outright; LLVM maps them to the processor at hand.
A vector's width is part of its type, and enters a kernel as the length of a tuple of zeros.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"float64x{width}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.DoubleType(), vector.width))


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of a row, for arguments that start (C-ordered array, row, vector)."""
    array_type, row_type, vector_type = signature.args
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    rows = builder.bitcast(data, context.get_value_type(vector_type).as_pointer())
    return builder.gep(rows, [context.cast(builder, arguments[1], row_type, types.intp)])


@intrinsic
def zeros(typing_context: Any, width: Any) -> Any:
    """A vector of zeros as long as the tuple `width`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Vector(len(width))(width), generate


@intrinsic
def load(typing_context: Any, array: Any, row: Any, like: Any) -> Any:
    """`array[row]`, as a vector of the same width as `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=8)

    return like(array, row, like), generate


@intrinsic
def store(typing_context: Any, array: Any, row: Any, vector: Any) -> Any:
    """`array[row] = vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_pointer(context, builder, signature, arguments), align=8)

    return types.void(array, row, vector), generate


@intrinsic
def multiply_add(typing_context: Any, scalar: Any, vector: Any, addend: Any) -> Any:
    """`scalar * vector + addend`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.cast(builder, arguments[0], signature.args[0], types.float64)
        kind = arguments[1].type
        repeated = ir.Constant(kind, None)
        for lane in range(kind.count):
            repeated = builder.insert_element(repeated, value, ir.IntType(32)(lane))
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fmuladd.v{kind.count}f64"
        )
        return builder.call(fused, [repeated, arguments[1], arguments[2]])

    return vector(scalar, vector, addend), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, row: Any, like: Any) -> Any:
    """Start fetching `array[row]` into the cache. It is only a hint, and cannot fault."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            _row_pointer(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(hint, [address, for_reading, keep_close, is_data])

    return types.void(array, row, like), generate
