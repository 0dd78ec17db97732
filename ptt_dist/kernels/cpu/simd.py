"""Vectors of 16 int32 or float32 lanes as a Numba type.

LLVM maps them onto AVX-512, AVX2 or NEON. Each operation is exact IEEE arithmetic on each lane, so
a result depends neither on the processor nor on the position of an element. Offsets count elements
from the start of a C-contiguous array of any shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
INT_LANES = ir.VectorType(ir.IntType(32), LANES)
FLOAT_LANES = ir.VectorType(ir.FloatType(), LANES)

# Kernels allocate nothing, so they run without Numba's reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
kernel: Callable[[Callable[..., Any]], Any] = njit(cache=True, **_OPTIONS)
inlined: Callable[[Callable[..., Any]], Any] = njit(forceinline=True, **_OPTIONS)


class Vector(types.Type):
    def __init__(self, lanes: ir.VectorType) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector({lanes.element})")


INTS, FLOATS = Vector(INT_LANES), Vector(FLOAT_LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.lanes)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsic functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.Constant(INT_LANES, None))


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with scalars spread over the lanes of the first vector's type."""
    vector = next(kind for kind in signature.args if isinstance(kind, Vector))
    element = types.float32 if vector == FLOATS else types.int32
    return [
        value if kind == vector else broadcast(builder, context.cast(builder, value, kind, element))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _define_operator(symbol: Any, on_ints: Any, on_floats: Any = None, result: Any = None) -> None:
    @type_callable(symbol)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
                return result or left
            return None

        return typer

    @lower_builtin(symbol, Vector, types.Any)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = on_floats if signature.args[0] == FLOATS else on_ints
        return emit(builder, *_as_vectors(context, builder, signature, values))


def _less(builder: Any, left: Any, right: Any) -> Any:
    return builder.zext(builder.fcmp_ordered("<", left, right), INT_LANES)


_define_operator(operator.add, ir.IRBuilder.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, None, ir.IRBuilder.fdiv)
_define_operator(operator.xor, ir.IRBuilder.xor)
_define_operator(operator.or_, ir.IRBuilder.or_)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.lshift, ir.IRBuilder.shl)
_define_operator(operator.rshift, ir.IRBuilder.lshr)  # Shifts zeros in, as a hash needs.
_define_operator(operator.lt, None, _less, INTS)  # 1 or 0 in each lane.


def _lanewise(result: Vector, emit: Callable[..., Any], *arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature, values))

    return result(*arguments), lower


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x·y + z, rounded once."""
    return _lanewise(FLOATS, lambda b, *v: call(b, "llvm.fma.v16f32", FLOAT_LANES, *v), x, y, z)


@intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    return _lanewise(FLOATS, lambda b, u, v: b.select(b.fcmp_ordered(">", u, v), u, v), x, y)


@intrinsic
def minimum(_: Any, x: Any, y: Any) -> Any:
    return _lanewise(FLOATS, lambda b, u, v: b.select(b.fcmp_ordered("<", u, v), u, v), x, y)


@intrinsic
def to_floats(_: Any, x: Any) -> Any:
    return _lanewise(FLOATS, lambda b, v: b.sitofp(v, FLOAT_LANES), x)


@intrinsic
def reinterpret(_: Any, x: Any) -> Any:
    """The same bits as the other type."""
    other = INTS if x == FLOATS else FLOATS
    return _lanewise(other, lambda b, v: b.bitcast(v, other.lanes), x)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return INTS(), lambda *_: ir.Constant(INT_LANES, list(range(LANES)))


@intrinsic
def zero_ints(_: Any) -> Any:
    return INTS(), lambda *_: ir.Constant(INT_LANES, None)


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    element = types.float32 if vector == FLOATS else types.int32
    return element(vector, types.intp), lambda _, b, __, values: b.extract_element(*values)


def _fold(emit: Callable[..., Any]) -> Any:
    """Combine the lanes in float64, by halves: an order that is the same on every processor."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, size = builder.fpext(values[0], ir.VectorType(ir.DoubleType(), LANES)), LANES
        while size := size // 2:
            indices = ir.VectorType(cgutils.int32_t, size)
            masks = (indices(list(range(first, first + size))) for first in (0, size))
            vector = emit(builder, *(builder.shuffle_vector(vector, vector, m) for m in masks))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(FLOATS), lower


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    return _fold(ir.IRBuilder.fadd)


@intrinsic
def lane_product(_: Any, vector: Any) -> Any:
    return _fold(ir.IRBuilder.fmul)


def _memory(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """A pointer to 16 elements of the array, and their type."""
    stored = ir.VectorType(context.get_data_type(signature.args[0].dtype), LANES)
    pointer = address(context, builder, signature.args[0], values[0], values[1])
    return builder.bitcast(pointer, stored.as_pointer()), stored


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = broadcast(builder, builder.trunc(count, cgutils.int32_t))
    return builder.icmp_signed("<", ir.Constant(INT_LANES, list(range(LANES))), limit)


def _masked(operation: str, stored: Any) -> str:
    element = "f32" if stored == FLOAT_LANES else str(stored.element)
    return f"llvm.masked.{operation}.v{LANES}{element}.p0"


def _load(array: Any, *indices: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, stored = _memory(context, builder, signature, values)
        if len(values) == 2:
            vector = builder.load(pointer, align=1)
        else:
            options = cgutils.int32_t(1), _first_lanes(builder, values[2]), stored(None)
            vector = call(builder, _masked("load", stored), stored, pointer, *options)
        if array.dtype.bitwidth == 32:
            return vector
        return (builder.sext if array.dtype.signed else builder.zext)(vector, INT_LANES)

    return (FLOATS if array.dtype == types.float32 else INTS)(array, *indices), lower


def _store(array: Any, offset: Any, vector: Any, *count: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, stored = _memory(context, builder, signature, values)
        value = values[2]
        if value.type != stored:
            value = (builder.sitofp if stored == FLOAT_LANES else builder.trunc)(value, stored)
        if count:
            options = cgutils.int32_t(1), _first_lanes(builder, values[3])
            call(builder, _masked("store", stored), ir.VoidType(), value, pointer, *options)
        else:
            builder.store(value, pointer, align=1)

    return types.void(array, offset, vector, *count), lower


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """16 elements; narrow integers are widened."""
    return _load(array, types.intp)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to `count` elements, then zeros."""
    return _load(array, types.intp, types.intp)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write 16 elements; integers are converted to the array's type."""
    return _store(array, types.intp, vector)


@intrinsic
def store_first(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Write up to `count` elements."""
    return _store(array, types.intp, vector, types.intp)


@intrinsic
def append_where(_: Any, array: Any, offset: Any, vector: Any, chosen: Any) -> Any:
    """Write the int32 lanes where `chosen` is not 0 side by side, and return their number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.icmp_signed("!=", values[3], INT_LANES(None))
        target = address(context, builder, array, values[0], values[1])
        call(builder, "llvm.masked.compressstore.v16i32", ir.VoidType(), values[2], target, mask)
        return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(LANES))), cgutils.intp_t)

    return types.intp(array, types.intp, INTS, INTS), lower


@intrinsic
def pick(_: Any, table: Any, offset: Any, rows: Any) -> Any:
    """From a float32 table of vectors at `offset`, lane i of vector rows[i]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = address(context, builder, table, values[0], values[1])
        picked = FLOAT_LANES(ir.Undefined)
        for index in map(cgutils.int32_t, range(LANES)):
            row = builder.mul(builder.extract_element(values[2], index), cgutils.int32_t(LANES))
            value = builder.load(builder.gep(start, [builder.add(row, index)]))
            picked = builder.insert_element(picked, value, index)
        return picked

    return FLOATS(table, types.intp, rows), lower


_ROUNDER = 1.5 * 2.0**23  # Adding it leaves a float's nearest integer in the low bits.
_LOG2_E = 1.4426950408889634


@inlined
def round_to_ints(x: Any) -> Any:
    """The nearest integers, ties to even, for |x| < 2^22."""
    return reinterpret(x + _ROUNDER) - 0x4B400000


@inlined
def exp_bounded(x: Any) -> Any:
    """e^x for |x| ≤ 80, to a relative 3e-7 + 1.4e-8·|x|."""
    shifted = fma(x, _LOG2_E, _ROUNDER)
    rest = fma(x, _LOG2_E, fma(shifted, -1.0, _ROUNDER))
    power = fma(rest, 1.3264727e-3, 9.6715130e-3)  # A minimax fit of 2^rest on [-1/2, 1/2].
    power = fma(power, rest, 5.5507336e-2)
    power = fma(power, rest, 2.4022242e-1)
    power = fma(power, rest, 6.9314700e-1)
    power = fma(power, rest, 1.0)
    return reinterpret(reinterpret(power) + (reinterpret(shifted) << 23))


@inlined
def exp(x: Any) -> Any:
    return exp_bounded(minimum(maximum(x, -80.0), 80.0))
