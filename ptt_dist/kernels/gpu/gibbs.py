"""The two halves of a Gibbs sweep, each a product fused with its draw, and the energy.

`fields` (int32) and the hidden `bits` (int8) are (chains, width). Padded hidden units have zero
weights, so their bits count for nothing. `weights.py` describes the tables.
"""

import triton
import triton.language as tl

from ptt_dist.kernels.gpu.draws import COUNTERS, means, pick_letters, softplus, unit_uniforms
from ptt_dist.kernels.gpu.product import accumulate, tile


@triton.jit(do_not_specialize=[*COUNTERS, "hidden"])
def draw_hidden(
    fields: tl.tensor,
    step: tl.tensor,
    hidden_bias: tl.tensor,
    bits: tl.tensor,
    key: tl.int64,
    first: tl.int64,
    chains: tl.int64,
    hidden: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """Draw the hidden units from stored fields, which saves the first sweep a product."""
    row, unit = tile(width, BLOCK, BLOCK)
    place, live = row[:, None] * width + unit[None, :], (row < chains)[:, None]
    bias = tl.load(hidden_bias + unit, unit < hidden, 0.0)
    mean = means(tl.load(fields + place, live, 0), tl.load(step), bias)
    tl.store(bits + place, (unit_uniforms(key, first + row, unit) < mean).to(tl.int8), live)


@triton.jit(do_not_specialize=[*COUNTERS, "states", "draw", "sites", "letters", "hidden"])
def visible_to_hidden(
    states: tl.tensor,
    to_hidden: tl.tensor,
    step: tl.tensor,
    hidden_bias: tl.tensor,
    fields: tl.tensor,
    bits: tl.tensor,
    draw: tl.int32,
    key: tl.int64,
    first: tl.int64,
    chains: tl.int64,
    sites: tl.int32,
    letters: tl.int32,
    hidden: tl.int32,
    span: tl.int32,
    width: tl.int32,
    BINARY: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Compute the fields; then draw `bits` from them if `draw` is 1, or else store them."""
    row, unit = tile(width, BLOCK, BLOCK)
    live = (row < chains)[:, None]
    high, low = tl.zeros((BLOCK, BLOCK), tl.int32), tl.zeros((BLOCK, BLOCK), tl.int32)
    for start in range(0, span, DEPTH):
        site = start + tl.arange(0, DEPTH)
        inside = live & (site < sites)[None, :]
        values = tl.load(states + row[:, None] * sites + site[None, :], inside, 0)
        entries = to_hidden + unit.to(tl.int64)[None, :] * 2 * span + site[:, None]
        if BINARY:
            high, low = accumulate(values.to(tl.int8), entries, span, high, low)
        else:
            # One letter at a time, so that one load of the states serves every letter.
            for letter in range(letters):
                shift = width.to(tl.int64) * 2 * span * letter
                one_hot = (values.to(tl.int32) == letter).to(tl.int8)
                high, low = accumulate(one_hot, entries + shift, span, high, low)
    total, place = high * 256 + low, row[:, None] * width + unit[None, :]
    if draw == 1:
        mean = means(total, tl.load(step), tl.load(hidden_bias + unit, unit < hidden, 0.0))
        tl.store(bits + place, (unit_uniforms(key, first + row, unit) < mean).to(tl.int8), live)
    else:
        tl.store(fields + place, total, live)


@triton.jit
def visible_logits(
    bits: tl.tensor,
    to_visible: tl.tensor,
    step: tl.tensor,
    visible_bias: tl.tensor,
    chains: tl.tensor,
    sites: tl.tensor,
    letters: tl.tensor,
    width: tl.tensor,
    CHAINS: tl.constexpr,
    SITES: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tuple:
    """This program's rows, sites, visible units and logits. A site takes SLOTS columns."""
    row, site = tile(sites, CHAINS, SITES)
    column = tl.arange(0, SITES * SLOTS)
    column_site = tl.program_id(0) % ((sites + SITES - 1) // SITES) * SITES + column // SLOTS
    # Padding repeats the last real column or chain, so the loop's loads need no masks.
    unit = tl.minimum(column_site, sites - 1).to(tl.int64) * letters
    unit += tl.minimum(column % SLOTS, letters - 1)
    left = bits + tl.minimum(row, chains - 1)[:, None] * width + tl.arange(0, DEPTH)[None, :]
    entries = to_visible + unit[None, :] * 2 * width + tl.arange(0, DEPTH)[:, None]
    high = tl.zeros((CHAINS, SITES * SLOTS), tl.int32)
    low = tl.zeros((CHAINS, SITES * SLOTS), tl.int32)
    for start in range(0, width, DEPTH):
        high, low = accumulate(tl.load(left + start), entries + start, width, high, low)
    bias = tl.where(column % SLOTS < letters, tl.load(visible_bias + unit), float("-inf"))
    return row, site, unit, (high * 256 + low).to(tl.float32) * tl.load(step) + bias[None, :]


@triton.jit(do_not_specialize=[*COUNTERS, "states", "sites", "letters"])
def hidden_to_visible(
    bits: tl.tensor,
    to_visible: tl.tensor,
    step: tl.tensor,
    visible_bias: tl.tensor,
    states: tl.tensor,
    key: tl.int64,
    first: tl.int64,
    chains: tl.int64,
    sites: tl.int32,
    letters: tl.int32,
    width: tl.int32,
    CHAINS: tl.constexpr,
    SITES: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    row, site, _, logits = visible_logits(
        bits, to_visible, step, visible_bias, chains, sites, letters, width,
        CHAINS, SITES, SLOTS, DEPTH,
    )  # fmt: skip
    uniform = unit_uniforms(key, first + row, site)
    if SLOTS == 1:
        drawn = uniform < 1 / (1 + tl.exp(-logits))
    else:
        letter = pick_letters(tl.reshape(logits, (CHAINS, SITES, SLOTS)), uniform)
        drawn = tl.minimum(letter, letters - 1)  # Even NaN logits must give a real letter.
    inside = (row < chains)[:, None] & (site < sites)[None, :]
    tl.store(states + row[:, None] * sites + site[None, :], drawn.to(tl.uint8), inside)


@triton.jit
def hidden_term(
    fields: tl.tensor,
    step: tl.tensor,
    hidden_bias: tl.tensor,
    hidden: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Σ softplus over the hidden units of one chain, in float64."""
    total = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, hidden, BLOCK):
        unit = start + tl.arange(0, BLOCK)
        field = tl.load(fields + unit, unit < hidden, 0).to(tl.float64)
        bias = tl.load(hidden_bias + unit, unit < hidden, 0.0).to(tl.float64)
        total += tl.where(unit < hidden, softplus(field * tl.load(step).to(tl.float64) + bias), 0.0)
    return tl.sum(total, 0)


@triton.jit(do_not_specialize=["states", "fields", "sites", "letters", "hidden"])
def energy(
    states: tl.tensor,
    fields: tl.tensor,
    step: tl.tensor,
    visible_bias: tl.tensor,
    hidden_bias: tl.tensor,
    out: tl.tensor,
    sites: tl.int32,
    letters: tl.int32,
    hidden: tl.int32,
    width: tl.int32,
    BINARY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """H(v) in float64. Each chain has a program to itself, so all are summed in one order."""
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, sites, BLOCK):
        site = start + tl.arange(0, BLOCK)
        value = tl.load(states + row * sites + site, site < sites, 0).to(tl.int32)
        if BINARY:
            term = tl.load(visible_bias + site, value != 0, 0.0)
        else:
            inside = (site < sites) & (value < letters)
            term = tl.load(visible_bias + site.to(tl.int64) * letters + value, inside, 0.0)
        total += term.to(tl.float64)
    hidden_part = hidden_term(fields + row * width, step, hidden_bias, hidden, BLOCK)
    tl.store(out + row, -tl.sum(total, 0) - hidden_part)
