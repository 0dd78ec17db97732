"""The exact product again, without multiplications: the method of the four Russians.

Four 0/1 inputs select one of 16 sums of four weights. A table of those sums serves a whole block of
chains, so four terms cost one addition. Without VNNI, that is about twice as fast as multiplying.
"""

from typing import Any, NamedTuple

import numpy as np

from ptt_dist.kernels.cpu.product import TILE_ROWS, multiply
from ptt_dist.kernels.cpu.simd import LANES, inlined, kernel, load, store, zero_ints

ROWS = 256  # That share one table.
GROUPS = 16  # Of four terms, in one table: 16 KB, for the first-level cache.
ENTRIES = 16
_LEAST_ROWS = 40  # Fewer do not repay the table.
_GATHER = np.uint64(2**48 + 2**33 + 2**18 + 2**3)  # Moves bits 0, 16, 32 and 48 to 48 to 51.


class Lookup(NamedTuple):
    """One thread's working space. It is empty where multiplying is faster."""

    sums: Any  # int32 (GROUPS, ENTRIES, LANES)
    codes: Any  # uint8 (GROUPS, ROWS): eight times the entry that a row selects.


@inlined
def _signed(halves: Any) -> Any:
    return ((halves & 0xFFFF) ^ 0x8000) - 0x8000


@inlined
def _fill_sums(packed: Any, vector: int, word: int, sums: Any, at: int) -> None:
    source = (vector * packed.shape[1] + word) * LANES
    first = load(packed, source)
    second = load(packed, source + LANES) if word + 1 < packed.shape[1] else zero_ints()
    a, b, c, d = _signed(first), _signed(first >> 16), _signed(second), _signed(second >> 16)
    for high, upper in enumerate((zero_ints(), c, d, c + d)):
        for low, lower in enumerate((zero_ints(), a, b, a + b)):
            store(sums, at + (4 * high + low) * LANES, upper + lower)


@kernel
def _add_entries(space: Any, groups: int, rows: int, out: Any, at: int, keep: bool) -> None:
    sums, codes, step = space.sums, space.codes, out.shape[1]
    for row in range(0, rows, 4):
        to = at + row * step
        a = b = c = d = zero_ints()
        if keep:
            a, b = load(out, to), load(out, to + step)
            c, d = load(out, to + 2 * step), load(out, to + 3 * step)
        for group in range(groups):
            start = group * ENTRIES * LANES
            a = a + load(sums, start + 2 * codes[group, row])
            b = b + load(sums, start + 2 * codes[group, row + 1])
            c = c + load(sums, start + 2 * codes[group, row + 2])
            d = d + load(sums, start + 2 * codes[group, row + 3])
        for index, total in enumerate((a, b, c, d)):
            store(out, to + index * step, total)


@kernel
def _look_up(
    left: Any, packed: Any, first_vector: int, vectors: int, out: Any, out_at: int, space: Any
) -> None:
    rows, total = len(left), (packed.shape[1] + 1) // 2
    size, fours = -(-total // -(-total // GROUPS)), left.view(np.uint64)
    for first in range(0, total, size):
        groups = min(size, total - first)
        # Unsigned, which spares a test for negative indices.
        for row in range(np.uintp(rows)):
            for group in range(np.uintp(groups)):
                terms = fours[row, np.uintp(first) + group]
                space.codes[group, row] = (terms * _GATHER >> np.uint64(45)) & np.uint64(15 << 3)
        for vector in range(vectors):
            for group in range(groups):
                word, at = 2 * (first + group), group * ENTRIES * LANES
                _fill_sums(packed, first_vector + vector, word, space.sums, at)
            _add_entries(space, groups, rows, out, out_at + vector * LANES, first > 0)


@kernel
def product(
    left: Any, packed: Any, first_vector: int, vectors: int, out: Any, out_at: int, space: Any
) -> None:
    """Write the rows of `left` times some vectors of columns of `packed` to `out`, either way.

    The memory of `left` and `out` must go on to a whole tile. `space` is None for float32 words.
    """
    words, step = left.shape[1], out.shape[1]
    if space is not None:  # noqa: SIM102 (Numba drops the branch only in this form)
        if len(space.sums) and len(left) >= _LEAST_ROWS:
            for row in range(0, len(left), ROWS):
                at = out_at + row * step
                _look_up(left[row : row + ROWS], packed, first_vector, vectors, out, at, space)
            return
    for row in range(0, len(left), TILE_ROWS):
        at = out_at + row * step
        multiply(left, row * words, words, 1, packed, first_vector, vectors, out, at, step)
