"""Rounds the weights and lays them out for the two directions of a sweep.

Sites are padded to `span` and hidden units to `width`. Binary units count as one letter.
"""

import triton
import triton.language as tl

from ptt_dist.kernels.gpu.product import nearest, store_limbs, tile


@triton.jit
def _step_exponent(peak: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Of `interface.rounding_step`, from the largest magnitude among the weights."""
    ratio = peak.to(tl.float64) / (limit.to(tl.float64) + 0.25)
    exponent = (ratio.to(tl.int64, bitcast=True) >> 52).to(tl.int32) - 1022
    return tl.where(peak == 0, 0, tl.maximum(exponent, -20))


@triton.jit(
    do_not_specialize=[
        "weights",
        "given_visible",
        "given_hidden",
        "limit",
        "sites",
        "letters",
        "hidden",
    ]
)
def pack(
    weights: tl.tensor,
    given_visible: tl.tensor,
    given_hidden: tl.tensor,
    peak: tl.tensor,
    step: tl.tensor,
    visible_bias: tl.tensor,
    hidden_bias: tl.tensor,
    to_hidden: tl.tensor,
    to_visible: tl.tensor,
    limit: tl.int32,
    sites: tl.int32,
    letters: tl.int32,
    hidden: tl.int32,
    span: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Fill `to_hidden`, (letters, width, 2, span), and `to_visible`, (span, letters, 2, width).

    The same launch stores the rounding step and copies the biases.
    """
    letter = tl.program_id(1).to(tl.int64)
    site, unit = tile(width, BLOCK, BLOCK)
    row = site * letters + letter
    exponent = _step_exponent(tl.load(peak), limit)
    if tl.program_id(0) % (width // BLOCK) == 0:
        tl.store(visible_bias + row, tl.load(given_visible + row, site < sites), site < sites)
    if (tl.program_id(0) < width // BLOCK) & (letter == 0):
        tl.store(hidden_bias + unit, tl.load(given_hidden + unit, unit < hidden), unit < hidden)
        tl.store(step, ((127 + exponent) << 23).to(tl.float32, bitcast=True))
    inside = (site < sites)[:, None] & (unit < hidden)[None, :]
    values = tl.load(weights + row[:, None] * hidden + unit[None, :], inside, 0.0)
    integers = nearest(values * ((127 - exponent) << 23).to(tl.float32, bitcast=True))
    store_limbs(to_visible + row[:, None] * 2 * width + unit[None, :], width, integers)
    column = (letter * width + unit)[None, :]
    store_limbs(to_hidden + column * 2 * span + site[:, None], span, integers)
