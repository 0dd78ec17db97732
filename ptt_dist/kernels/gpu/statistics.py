"""The gradient's sums, as one exact product over the chains.

One more site and one more hidden unit, both always on, make the same product give the sums of
⟨h⟩ and of v. Chains are padded to `depth`, with means of zero.
"""

import triton
import triton.language as tl

from ptt_dist.kernels import interface
from ptt_dist.kernels.gpu.draws import means
from ptt_dist.kernels.gpu.product import accumulate, nearest, store_limbs, tile

MEAN_SCALE = tl.constexpr(interface.MEAN_SCALE)


@triton.jit(do_not_specialize=["states", "chains", "sites", "hidden"])
def transpose_factors(
    states: tl.tensor,
    fields: tl.tensor,
    step: tl.tensor,
    hidden_bias: tl.tensor,
    by_site: tl.tensor,
    by_unit: tl.tensor,
    chains: tl.int64,
    sites: tl.int32,
    hidden: tl.int32,
    width: tl.int32,
    depth: tl.int32,
    BINARY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fill `by_site`, (whole tiles, depth), with states, and the table `by_unit` with means."""
    index, row = tile(depth, BLOCK, BLOCK)
    index, row, live = index[None, :], row.to(tl.int64)[:, None], (row < chains)[:, None]
    corner = (tl.program_id(0) // (depth // BLOCK)) * BLOCK
    if corner <= sites:
        values = tl.load(states + row * sites + index, live & (index < sites), 0)
        on = 1 if BINARY else 0
        tl.store(by_site + index * depth + row, tl.where(index == sites, on, values).to(tl.uint8))
    if corner <= hidden:
        unit = corner + tl.arange(0, BLOCK)
        field = tl.load(fields + row * width + index, live & (index < hidden), 0)
        mean = means(field, tl.load(step), tl.load(hidden_bias + unit, unit < hidden, 0.0))
        quanta = nearest(tl.where(index == hidden, 1.0, mean) * MEAN_SCALE)
        store_limbs(by_unit + index * 2 * depth + row, depth, tl.where(live, quanta, 0))


@triton.jit
def _add(entries: tl.tensor, terms: tl.tensor, inside: tl.tensor) -> None:
    tl.store(entries, tl.load(entries, inside, 0) + terms, inside)


@triton.jit(do_not_specialize=["sums", "sign", "sites", "letters", "hidden"])
def add_sums(
    by_site: tl.tensor,
    by_unit: tl.tensor,
    sums: tl.tensor,
    sign: tl.int32,
    sites: tl.int32,
    letters: tl.int32,
    hidden: tl.int32,
    depth: tl.int32,
    BINARY: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Every entry of `sums` belongs to one program, so no atomics are needed."""
    letter = tl.program_id(1)
    site, unit = tile(hidden + 1, BLOCK, BLOCK)
    left = by_site + site[:, None] * depth + tl.arange(0, DEPTH)[None, :]
    entries = by_unit + unit.to(tl.int64)[None, :] * 2 * depth + tl.arange(0, DEPTH)[:, None]
    high, low = tl.zeros((BLOCK, BLOCK), tl.int32), tl.zeros((BLOCK, BLOCK), tl.int32)
    for start in range(0, depth, DEPTH):
        values = tl.load(left + start)
        if not BINARY:
            values = values.to(tl.int32) == letter
        high, low = accumulate(values.to(tl.int8), entries + start, depth, high, low)
    total = sign * (high * 256 + low)
    visible, row = sites.to(tl.int64) * letters, site * letters + letter
    inside = (site < sites)[:, None] & (unit < hidden)[None, :]
    _add(sums + row[:, None] * hidden + unit[None, :], total, inside)
    if tl.max(unit, 0) >= hidden:
        counts = tl.sum(tl.where((unit == hidden)[None, :], total, 0), 1)
        _add(sums + visible * hidden + row, counts, site < sites)
    if (tl.max(site, 0) >= sites) & (letter == 0):
        activity = tl.sum(tl.where((site == sites)[:, None], total, 0), 0)
        _add(sums + visible * (hidden + 1) + unit, activity, unit < hidden)
