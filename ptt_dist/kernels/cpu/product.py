"""Exact products of 0/1 inputs with 16-bit integers, small enough to fuse with what follows.

Operands are arrays of 32-bit *words*, and their dtype chooses the arithmetic. An int32 word holds
two 16-bit terms, which AVX-512 VNNI multiplies and adds in one instruction. A float32 word holds
one term, for processors that multiply floats faster. Both give the same integers.

The right-hand matrix is *packed* as (vectors of columns, words along the sum, LANES).
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ptt_dist.kernels.cpu.simd import (
    FLOAT_LANES,
    INT_LANES,
    INTS,
    LANES,
    address,
    broadcast,
    call,
    inlined,
    kernel,
    load_first,
    store,
    to_floats,
    zero_ints,
)
from ptt_dist.kernels.interface import FLOAT_DEPTH

TILE_ROWS, TILE_VECTORS = 8, 3  # 24 sums stay in AVX-512's 32 registers.
_SHORT_LANES = ir.VectorType(ir.IntType(16), LANES)


def _multiply_add(builder: Any, features: str, total: Any, left: Any, right: Any) -> Any:
    if total.type == FLOAT_LANES:
        return call(builder, "llvm.fmuladd.v16f32", FLOAT_LANES, left, right, total)
    if "+avx512vnni" in features:
        return call(builder, "llvm.x86.avx512.vpdpwssd.512", INT_LANES, total, left, right)
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    terms = builder.mul(*(builder.sext(builder.bitcast(x, narrow), wide) for x in (left, right)))
    even, odd = (
        builder.shuffle_vector(terms, terms, INT_LANES(list(range(first, 2 * LANES, 2))))
        for first in (0, 1)
    )
    return builder.add(total, builder.add(even, odd))


def _define_tile(width: int) -> Any:
    """The innermost loop, for TILE_ROWS rows and `width` vectors of columns."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        features = context.codegen().magic_tuple()[2]
        left, right, out = (
            address(context, builder, signature.args[i], values[i], values[i + 1])
            for i in (0, 4, 7)
        )
        row_step, word_step, vector_step, out_step, depth, keep = (
            values[i] for i in (2, 3, 6, 9, 10, 11)
        )
        lanes = FLOAT_LANES if signature.args[0].dtype == types.float32 else INT_LANES
        number = cgutils.intp_t

        def at(base: Any, index: Any, step: Any, more: Any) -> Any:
            return builder.gep(base, [builder.add(builder.mul(index, step), more)])

        def emit(rows: range, vectors: range) -> None:
            sums = {
                (row, vector): cgutils.alloca_once_value(builder, lanes(None))
                for row in rows
                for vector in vectors
            }
            with cgutils.for_range(builder, depth) as loop:
                columns = {}
                for vector in vectors:
                    skip = builder.mul(loop.index, number(LANES))
                    source = at(right, number(vector), vector_step, skip)
                    source = builder.bitcast(source, lanes.as_pointer())
                    columns[vector] = builder.load(source, align=4)
                for row in rows:
                    source = at(left, number(row), row_step, builder.mul(loop.index, word_step))
                    word = broadcast(builder, builder.load(source))
                    for vector in vectors:
                        total = builder.load(sums[row, vector])
                        total = _multiply_add(builder, features, total, word, columns[vector])
                        builder.store(total, sums[row, vector])
            for (row, vector), slot in sums.items():
                total = builder.load(slot)
                if lanes == FLOAT_LANES:
                    total = builder.fptosi(total, INT_LANES)
                target = at(out, number(row), out_step, number(vector * LANES))
                target = builder.bitcast(target, INT_LANES.as_pointer())
                with builder.if_else(keep) as (adding, replacing):
                    with adding:
                        earlier = builder.load(target, align=4)
                        builder.store(builder.add(total, earlier), target, align=4)
                    with replacing:
                        builder.store(total, target, align=4)

        if "+avx512f" in features:
            emit(range(TILE_ROWS), range(width))
            return
        for vector in range(width):  # Narrower registers hold a smaller tile.
            for row in range(0, TILE_ROWS, 4):
                emit(range(row, row + 4), range(vector, vector + 1))

    @intrinsic
    def tile(
        _: Any,
        left: Any,
        left_at: Any,
        row_step: Any,
        word_step: Any,
        right: Any,
        right_at: Any,
        vector_step: Any,
        out: Any,
        out_at: Any,
        out_step: Any,
        depth: Any,
        keep: Any,
    ) -> Any:
        n = types.intp
        return types.void(left, n, n, n, right, n, n, out, n, n, n, types.boolean), lower

    return tile


_wide_tile, _narrow_tile = _define_tile(TILE_VECTORS), _define_tile(1)


@kernel
def multiply(
    left: Any,
    left_at: int,
    row_step: int,
    word_step: int,
    packed: Any,
    first_vector: int,
    vectors: int,
    out: Any,
    out_at: int,
    out_step: int,
) -> None:
    """Write TILE_ROWS rows of `left` times some vectors of columns of `packed` to `out`."""
    depth = packed.shape[1]
    step = depth * LANES
    for word in range(0, depth, FLOAT_DEPTH):
        words, keep = min(FLOAT_DEPTH, depth - word), word > 0
        at = left_at + word * word_step
        vector = 0
        while vector < vectors:
            source, to = (first_vector + vector) * step + word * LANES, out_at + vector * LANES
            tile = left, at, row_step, word_step, packed, source, step, out, to, out_step
            if vectors - vector >= TILE_VECTORS:
                _wide_tile(*tile, words, keep)
                vector += TILE_VECTORS
            else:
                _narrow_tile(*tile, words, keep)
                vector += 1


def _terms_pointer(context: Any, builder: Any, left: Any, arguments: Any) -> Any:
    terms = FLOAT_LANES if left.dtype == types.float32 else _SHORT_LANES
    row = address(context, builder, left, arguments[0], arguments[1])
    row = builder.bitcast(row, terms.element.as_pointer())
    return builder.bitcast(builder.gep(row, [arguments[2]]), terms.as_pointer())


@intrinsic
def put_terms(_: Any, left: Any, word_at: Any, term: Any, values: Any) -> Any:
    """Write 16 terms, from number `term` on, into the row of a left operand at `word_at`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if left.dtype == types.float32:
            terms = builder.sitofp(arguments[3], FLOAT_LANES)
        else:
            terms = builder.trunc(arguments[3], _SHORT_LANES)
        builder.store(terms, _terms_pointer(context, builder, left, arguments), align=2)

    return types.void(left, types.intp, types.intp, values), lower


@intrinsic
def get_terms(_: Any, left: Any, word_at: Any, term: Any) -> Any:
    """Read what `put_terms` wrote."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = builder.load(_terms_pointer(context, builder, left, arguments), align=2)
        return (builder.fptosi if left.dtype == types.float32 else builder.sext)(terms, INT_LANES)

    return INTS(left, types.intp, types.intp), lower


def put_pair(packed: Any, vector: int, pair: int, even: Any, odd: Any) -> None:
    """Write terms 2·pair and 2·pair + 1 of one vector of columns. For compiled code only."""
    raise NotImplementedError


@overload(put_pair, jit_options={"forceinline": True, "_nrt": False})
def _put_pair(packed: Any, vector: int, pair: int, even: Any, odd: Any) -> Any:
    def as_floats(packed: Any, vector: int, pair: int, even: Any, odd: Any) -> None:
        at = (vector * packed.shape[1] + 2 * pair) * LANES
        store(packed, at, to_floats(even))
        store(packed, at + LANES, to_floats(odd))

    def as_halves(packed: Any, vector: int, pair: int, even: Any, odd: Any) -> None:
        store(packed, (vector * packed.shape[1] + pair) * LANES, (even & 0xFFFF) | (odd << 16))

    return as_floats if packed.dtype == types.float32 else as_halves


@inlined
def row_vector(matrix: Any, row: int, column: int) -> Any:
    """16 integers of a row, with zeros beyond the matrix's edges."""
    if row >= matrix.shape[0]:
        return zero_ints()
    return load_first(matrix, row * matrix.shape[1] + column, matrix.shape[1] - column)


@kernel
def pack(matrix: Any, first_column: int, packed: Any) -> None:
    """Pack the columns of an integer matrix from `first_column` on, as many as `packed` holds."""
    for pair in range((len(matrix) + 1) // 2):
        for vector in range(len(packed)):
            column = first_column + vector * LANES
            even = row_vector(matrix, 2 * pair, column)
            put_pair(packed, vector, pair, even, row_vector(matrix, 2 * pair + 1, column))
