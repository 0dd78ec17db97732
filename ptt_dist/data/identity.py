"""Compiled loops that find which pairs of rows differ in few columns.

One row is compared with a tile of LANES rows at a time, one bit for each. For every column and
state the tile has a mask of the lanes that differ; the row's masks are added up by carry-save
adders, in counters that keep one vector per binary digit.

Clusters are forests of parents, in which the root is the first member.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

WORDS = 8  # Lane k is bit k // WORDS of the 32-bit word k % WORDS.
LANES = 32 * WORDS
_LOW_DIGITS = 4  # These stay in registers.
STEP = 1 << _LOW_DIGITS  # Columns between two checks whether any lane can still be close.
_MASK = ir.VectorType(ir.IntType(32), WORDS)


def _add_masks(builder: Any, digits: list[Any], masks: list[Any]) -> Any:
    """Add 2^len(digits) masks to the counters whose digits are pointed to; return the carry."""
    if not digits:
        return masks[0]
    half = len(masks) // 2
    one, other = (_add_masks(builder, digits[:-1], part) for part in (masks[:half], masks[half:]))
    digit, odd = builder.load(digits[-1]), builder.xor(one, other)
    builder.store(builder.xor(digit, odd), digits[-1])
    return builder.or_(builder.and_(one, other), builder.and_(digit, odd))


@intrinsic
def _find_close(
    _: Any, close: Any, tile: Any, row: Any, columns: Any, origin: Any, digits: Any
) -> Any:
    """Whether any lane is close to `row`; if so, `close` gets 1 or 0 for each.

    The counters start at `origin`, so that those of distant lanes overflow. `digits` is space for
    theirs. Numba itself would keep none of this in vector registers.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        close, tile, row, columns, origin, digits = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        number, states = cgutils.intp_t, builder.extract_value(tile.shape, 1)

        def at(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, _MASK.as_pointer()), [index])

        def load(array: Any, index: Any) -> Any:
            return builder.load(at(array, index), align=4)

        def differing(place: Any) -> Any:
            column = builder.load(builder.gep(columns.data, [place]))
            state = builder.zext(builder.load(builder.gep(row.data, [column])), number)
            return load(tile, builder.add(builder.mul(place, states), state))

        def any_close() -> Any:
            whole = ir.IntType(LANES)
            return builder.icmp_unsigned("!=", builder.bitcast(builder.load(near), whole), whole(0))

        low = [
            cgutils.alloca_once_value(builder, load(origin, number(k))) for k in range(_LOW_DIGITS)
        ]
        high = number(_LOW_DIGITS), builder.extract_value(origin.shape, 0), number(1)
        with cgutils.for_range_slice(builder, *high) as (k, _):
            builder.store(load(origin, k), at(digits, k), align=4)
        near, carry = (cgutils.alloca_once_value(builder, _MASK([-1] * WORDS)) for _ in range(2))
        with cgutils.for_range(builder, builder.udiv(columns.nitems, number(STEP))) as loop:
            start = builder.mul(loop.index, number(STEP))
            masks = [differing(builder.add(start, number(k))) for k in range(STEP)]
            builder.store(_add_masks(builder, low, masks), carry)
            with cgutils.for_range_slice(builder, *high) as (k, _):
                digit, added = load(digits, k), builder.load(carry)
                builder.store(builder.xor(digit, added), at(digits, k), align=4)
                builder.store(builder.and_(digit, added), carry)
            builder.store(builder.and_(builder.load(near), builder.not_(builder.load(carry))), near)
            with builder.if_then(builder.not_(any_close())):
                loop.do_break()
        with builder.if_then(found := any_close()):
            for bit in range(32):
                shifted = builder.lshr(builder.load(near), _MASK([bit] * WORDS))
                builder.store(builder.and_(shifted, _MASK([1] * WORDS)), at(close, number(bit)), 4)
        return found

    return types.boolean(close, tile, row, columns, origin, digits), lower


def counter_origin(limit: int) -> np.ndarray:
    """The (digits, WORDS) counters that overflow at `limit` + 1."""
    digits = max(_LOW_DIGITS, limit.bit_length())
    bits = ((1 << digits) - limit - 1) >> np.arange(digits) & 1
    return np.repeat(-bits[:, None], WORDS, axis=1).astype(np.int32)


@njit(nogil=True, _nrt=False)
def _root(parents: np.ndarray, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@njit(nogil=True, _nrt=False)
def _join(parents: np.ndarray, one: int, other: int) -> int:
    one, other = _root(parents, one), _root(parents, other)
    parents[max(one, other)] = min(one, other)
    return min(one, other)


@njit(cache=True, nogil=True, _nrt=False)
def join_pairs(parents: np.ndarray, ones: np.ndarray, others: np.ndarray) -> None:
    for pair in range(len(ones)):
        _join(parents, ones[pair], others[pair])


@njit(cache=True, nogil=True, _nrt=False)
def compare_tile(
    rows: np.ndarray,
    columns: np.ndarray,
    origin: np.ndarray,
    members: np.ndarray,
    copies: np.ndarray,
    met: np.ndarray,
    first: int,
    tile: np.ndarray,
    scratch: np.ndarray,
    counts: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Compare each of the LANES members from `first` on with every member before it.

    A close pair adds each one's `copies` to the other's `counts`, and is joined in `parents`;
    unless the two have the same number in a row of the (rounds, members) array `met`.

    `columns` is an order of the columns, padded to a multiple of STEP. `tile`, of (columns, states,
    WORDS), and `scratch`, of (3, LANES), are int32 work space that starts as zeros.
    """
    width = min(LANES, len(members) - first)
    digits, close, roots = scratch[0], scratch[1], scratch[2]
    tile_copies, tile_counts = copies[first:], counts[first:]
    for place in range(rows.shape[1]):
        for state in range(tile.shape[1]):
            for word in range(WORDS):
                tile[place, state, word] = -1
    for lane in range(width):
        roots[lane] = first + lane
        row = rows[members[first + lane]]
        for place in range(len(row)):
            tile[place, row[columns[place]], lane % WORDS] ^= 1 << (lane // WORDS)
    for member in range(first + width - 1):
        if not _find_close(close, tile, rows[members[member]], columns, origin, digits):
            continue
        for lane in range(member - first + 1):
            close[lane] = 0
        for earlier in range(len(met)):
            block, blocks = met[earlier, member], met[earlier, first:]
            for lane in range(width):
                close[lane] &= blocks[lane] != block
        root, own = np.int32(_root(parents, member)), copies[member]
        found = apart = np.int32(0)
        for lane in range(width):
            tile_counts[lane] += close[lane] * own
        for lane in range(width):
            found = np.int32(found + close[lane] * tile_copies[lane])
            apart = np.int32(apart | (close[lane] & (roots[lane] != root)))
        counts[member] += found
        # `roots` may be stale, but it spares a dense cluster nearly all of these slow steps.
        for lane in range(width if apart else 0):
            if close[lane] and roots[lane] != root:
                roots[lane] = root = np.int32(_join(parents, np.int64(root), first + lane))
