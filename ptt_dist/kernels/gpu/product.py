"""Exact products of 0/1 matrices with 16-bit integers, on int8 tensor cores.

A table of integers is int8, (rows, 2, depth): each row's high limbs, then its low limbs. Sums run
along `depth`, which is contiguous, as int8 tensor cores require, and padded with zeros.
"""

import triton
import triton.language as tl


@triton.jit
def tile(columns: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    """This program's int64 rows and int32 columns in a matrix that is `columns` wide.

    Grids have one axis, because CUDA stops the others at 65,535 programs.
    """
    across = (columns + COLUMNS - 1) // COLUMNS
    row = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return row, (tl.program_id(0) % across) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def nearest(x: tl.tensor) -> tl.tensor:
    """Round float32 values under 2^22 to int32, ties to even like `torch.round`."""
    return (x + 12582912.0).to(tl.int32, bitcast=True) - 0x4B400000  # 1.5 · 2^23, and its bits.


@triton.jit
def store_limbs(entries: tl.tensor, depth: tl.tensor, integers: tl.tensor) -> None:
    high = (integers + 128) >> 8
    tl.store(entries, high.to(tl.int8))
    tl.store(entries + depth, (integers - high * 256).to(tl.int8))


@triton.jit
def accumulate(
    bits: tl.tensor, entries: tl.tensor, depth: tl.tensor, high: tl.tensor, low: tl.tensor
) -> tuple:
    """Add the products of int8 `bits` with both limbs; the total is `high * 256 + low`."""
    high = tl.dot(bits, tl.load(entries), high, out_dtype=tl.int32)
    low = tl.dot(bits, tl.load(entries + depth), low, out_dtype=tl.int32)
    return high, low
