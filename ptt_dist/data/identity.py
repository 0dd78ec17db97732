"""Compiled loops that find which pairs of rows differ in few columns.

One row is compared with a tile of LANES rows at a time, a column to an instruction. Clusters are
forests of parents, in which the root is the first member.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 128
_BYTES, _INTS = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 32))
_LONGEST_STEP = 255  # In columns, since a step counts in bytes.


@intrinsic
def _add_differences(
    _: Any, distances: Any, tile: Any, row: Any, columns: Any, start: Any, stop: Any
) -> Any:
    """distances += (tile[start:stop] != row[columns[start:stop], None]).sum(0); returns their min.

    Written as a loop over arrays, the sums would be kept in memory instead of registers.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        distances, tile, row, columns = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:4], values, strict=False)
        )
        start, stop = values[4:]

        def spread(scalar: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(ir.Undefined), scalar, cgutils.int32_t(0))
            return builder.shuffle_vector(first, kind(ir.Undefined), _INTS(None))

        same = cgutils.alloca_once_value(builder, _BYTES(None))
        with cgutils.for_range(builder, stop, start) as loop:
            column = builder.load(builder.gep(columns, [loop.index]))
            state = spread(builder.load(builder.gep(row, [column])), _BYTES)
            place = builder.gep(builder.bitcast(tile, _BYTES.as_pointer()), [loop.index])
            equal = builder.icmp_unsigned("==", builder.load(place, align=1), state)
            builder.store(builder.add(builder.load(same), builder.zext(equal, _BYTES)), same)
        compared = spread(builder.trunc(builder.sub(stop, start), cgutils.int32_t), _INTS)
        place = builder.bitcast(distances, _INTS.as_pointer())
        added = builder.sub(compared, builder.zext(builder.load(same), _INTS))
        sums = builder.add(builder.load(place, align=4), added)
        builder.store(sums, place, align=4)
        smallest = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(cgutils.int32_t, [_INTS]),
            f"llvm.vector.reduce.smin.v{LANES}i32",
        )
        return builder.call(smallest, [sums])

    return types.int32(distances, tile, row, columns, types.intp, types.intp), lower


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
    limit: int,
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

    A pair that differs in at most `limit` of `columns` adds each one's `copies` to the other's
    `counts`, and is joined in `parents`; unless the two have a number in common in one row of the
    (rounds, members) array `met`. `tile` is (columns, LANES) bytes, `scratch` (3, LANES) int32.
    """
    width = min(LANES, len(members) - first)
    distances, close, roots = scratch[0], scratch[1], scratch[2]
    tile_copies, tile_counts = copies[first:], counts[first:]
    for lane in range(width):
        roots[lane] = first + lane
        row = rows[members[first + lane]]
        for place in range(len(columns)):
            tile[place, lane] = row[columns[place]]
    for member in range(first + width - 1):
        row = rows[members[member]]
        for lane in range(LANES):
            distances[lane] = 0 if member - first < lane < width else limit + 1
        start, nearest = 0, 0
        while start < len(columns) and nearest <= limit:
            # No pair can be ruled out in fewer columns than it lacks differences.
            step = min(3 * (limit - nearest) // 2 + 24, _LONGEST_STEP)
            stop = min(start + step, len(columns))
            nearest = _add_differences(distances, tile, row, columns, start, stop)
            start = stop
        if nearest > limit:
            continue
        for lane in range(width):
            close[lane] = distances[lane] <= np.int32(limit)
        for earlier in range(len(met)):
            block, blocks = met[earlier, member], met[earlier, first:]
            for lane in range(width):
                close[lane] &= blocks[lane] != block
        root, own, found, apart = np.int32(_root(parents, member)), copies[member], 0, 0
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
