"""Eight floats in a vector register, for kernels that sum short rows of a table with one value per class.

Numba vectorizes only long loops, and a loop over a few classes is too short. Vectors add to and multiply with
each other, or with a scalar. They exist only inside kernels.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its annotations omit that it supplies the first argument

LANE_COUNT = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_INTEGER = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _VECTOR)


@intrinsic
def fill_vector(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _Lanes()(types.float64), lambda context, builder, signature, arguments: _emit_broadcast(
        builder, arguments[0]
    )


@intrinsic
def load_vector(_: Any, array: Any, start: Any, count: Any) -> Any:
    """Return up to `count` values of a C-ordered float64 `array` from flat index `start`, then zeros."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, alignment, mask = _emit_address(context, builder, array, *arguments)
        return _emit_masked_call(builder, "load", _VECTOR, address, alignment, mask, _VECTOR(None))

    return (
        (_Lanes()(array, types.int64, types.int64), generate_code) if _is_contiguous_float64(array) else None
    )


@intrinsic
def store_vector(_: Any, array: Any, start: Any, count: Any, lanes: Any) -> Any:
    """Write up to `count` lanes to `array` from flat index `start`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _emit_masked_call(
            builder,
            "store",
            ir.VoidType(),
            arguments[3],
            *_emit_address(context, builder, array, *arguments[:3]),
        )

    return (
        (types.void(array, types.int64, types.int64, lanes), generate_code)
        if _is_contiguous_float64(array)
        else None
    )


def _is_contiguous_float64(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


def _emit_broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANE_COUNT)(None), value, _INTEGER(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INTEGER, LANE_COUNT)(None))


def _emit_address(
    context: Any, builder: Any, array_type: Any, array: Any, start: Any, count: Any
) -> tuple[Any, ...]:
    """Return an address, its alignment, and a mask of the first `count` lanes."""
    address = builder.gep(context.make_array(array_type)(context, builder, array).data, [start])
    lane_indices = ir.VectorType(count.type, LANE_COUNT)(list(range(LANE_COUNT)))
    mask = builder.icmp_signed("<", lane_indices, _emit_broadcast(builder, count))
    return builder.bitcast(address, _VECTOR.as_pointer()), _INTEGER(8), mask


def _emit_masked_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.masked.{name}.v{LANE_COUNT}f64.p0"
    )
    return builder.call(function, arguments)


def _define_operator(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply_instruction(_: Any, first: Any, second: Any) -> Any:
        return first(first, second), lambda context, builder, _, arguments: getattr(builder, instruction)(
            *arguments
        )

    @overload(operation, strict=False)
    def select_implementation(first: Any, second: Any) -> Any:
        if not isinstance(first, _Lanes):
            return None
        if isinstance(second, _Lanes):
            return lambda first, second: apply_instruction(first, second)
        return lambda first, second: apply_instruction(first, fill_vector(second))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
