"""Rounds the weights and lays them out for the two directions of a sweep.

Sites are padded to `span` and hidden units to `width`. Binary units count as one letter.
"""

import triton
import triton.language as tl

from ptt_dist.kernels.gpu.product import nearest, store_limbs, tile


@triton.jit(do_not_specialize=["weights", "sites", "letters", "hidden"])
def pack(
    weights: tl.tensor,
    step: tl.tensor,
    to_hidden: tl.tensor,
    to_visible: tl.tensor,
    sites: tl.int32,
    letters: tl.int32,
    hidden: tl.int32,
    span: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Fill `to_hidden`, (letters, width, 2, span), and `to_visible`, (span, letters, 2, width)."""
    letter = tl.program_id(1).to(tl.int64)
    site, unit = tile(width, BLOCK, BLOCK)
    row = (site * letters + letter)[:, None]
    inside = (site < sites)[:, None] & (unit < hidden)[None, :]
    # A GPU's quick division is approximate, so the power of two is inverted in its exponent.
    inverse = (0x7F000000 - tl.load(step).to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)
    integers = nearest(tl.load(weights + row * hidden + unit[None, :], inside, 0.0) * inverse)
    store_limbs(to_visible + row * 2 * width + unit[None, :], width, integers)
    column = (letter * width + unit)[None, :]
    store_limbs(to_hidden + column * 2 * span + site[:, None], span, integers)
