"""The kernels of PTT's other moves: the flip of a hidden unit, and the energy of a mixture."""

import triton
import triton.language as tl

from ptt_dist.kernels import interface
from ptt_dist.kernels.gpu.draws import COUNTERS, chain_uniforms, softplus
from ptt_dist.kernels.gpu.gibbs import hidden_term, visible_logits

CERTAIN = tl.constexpr(interface.CERTAIN)
GAIN_SCALE = tl.constexpr(2.0**20)  # The sites' terms are added as integers, alike in any order.


@triton.jit
def _log_norms(
    logits: tl.tensor, CHAINS: tl.constexpr, SITES: tl.constexpr, SLOTS: tl.constexpr
) -> tl.tensor:
    if SLOTS == 1:
        norms = softplus(logits)
    else:
        by_site = tl.reshape(logits, (CHAINS, SITES, SLOTS))
        top = tl.max(by_site, 2)
        mass = (tl.exp(by_site - top[:, :, None]) * 2.0**23 + 0.5).to(tl.int32)
        norms = top + tl.log(tl.sum(mass, 2).to(tl.float32) * 2.0**-23)
    return norms


@triton.jit(do_not_specialize=["flipped", "chains", "sites", "letters"])
def flip_gains(
    bits: tl.tensor,
    to_visible: tl.tensor,
    step: tl.tensor,
    visible_bias: tl.tensor,
    gains: tl.tensor,
    flipped: tl.int32,
    chains: tl.int64,
    sites: tl.int32,
    letters: tl.int32,
    width: tl.int32,
    CHAINS: tl.constexpr,
    SITES: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Fill `gains`, (chains, tiles of sites), with what the flip adds to the log weight of h."""
    row, site, unit, logits = visible_logits(
        bits, to_visible, step, visible_bias, chains, sites, letters, width,
        CHAINS, SITES, SLOTS, DEPTH,
    )  # fmt: skip
    entries = to_visible + unit * 2 * width + flipped
    weight = tl.load(entries).to(tl.int32) * 256 + tl.load(entries + width).to(tl.int32)
    change = 1 - 2 * tl.load(bits + row * width + flipped, row < chains, 0).to(tl.float32)
    moved = logits + change[:, None] * (weight.to(tl.float32) * tl.load(step))[None, :]
    gain = _log_norms(moved, CHAINS, SITES, SLOTS) - _log_norms(logits, CHAINS, SITES, SLOTS)
    quanta = tl.where((site < sites)[None, :], tl.floor(gain * GAIN_SCALE + 0.5), 0.0)
    tiles = (sites + SITES - 1) // SITES
    place = gains + row * tiles + tl.program_id(0) % tiles
    tl.store(place, tl.sum(quanta.to(tl.int64), 1), row < chains)


@triton.jit(do_not_specialize=[*COUNTERS, "flipped", "tiles"])
def decide_flip(
    bits: tl.tensor,
    gains: tl.tensor,
    hidden_bias: tl.tensor,
    fields: tl.tensor,
    key: tl.int64,
    first: tl.int64,
    flipped: tl.int32,
    tiles: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """One program per chain applies Metropolis' rule, and writes h as certain fields."""
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros((BLOCK,), tl.int64)
    for start in range(0, tiles, BLOCK):
        index = start + tl.arange(0, BLOCK)
        total += tl.load(gains + row * tiles + index, index < tiles, 0)
    change = 1 - 2 * tl.load(bits + row * width + flipped).to(tl.float64)
    gain = tl.sum(total, 0).to(tl.float64) / GAIN_SCALE
    gain += change * tl.load(hidden_bias + flipped).to(tl.float64)
    accepted = tl.where(tl.log(chain_uniforms(key, first + row)) < gain, flipped, -1)
    for start in range(0, width, BLOCK):
        unit = start + tl.arange(0, BLOCK)
        on = tl.load(bits + row * width + unit, unit < width, 0) != 0
        on = on != (unit == accepted)
        tl.store(fields + row * width + unit, tl.where(on, CERTAIN, -CERTAIN), unit < width)


@triton.jit(do_not_specialize=["energy", "log_weights", "components", "hidden"])
def mix_energy(
    fields: tl.tensor,
    energy: tl.tensor,
    products: tl.tensor,
    log_weights: tl.tensor,
    step: tl.tensor,
    hidden_bias: tl.tensor,
    out: tl.tensor,
    log_own: tl.float64,
    components: tl.int32,
    hidden: tl.int32,
    width: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    """`products` is the fields times the components' means, (chains, components)."""
    row = tl.program_id(0).to(tl.int64)
    hidden_part = hidden_term(fields + row * width, step, hidden_bias, hidden, BLOCK)
    top, total = tl.zeros((), tl.float64) + log_own, tl.zeros((), tl.float64) + 1
    for start in range(0, components, BLOCK):
        index = start + tl.arange(0, BLOCK)
        product = tl.load(products + row * components + index, index < components, 0.0)
        terms = tl.load(log_weights + index, index < components, float("-inf"))
        terms += product * tl.load(step).to(tl.float64) - hidden_part
        highest = tl.maximum(top, tl.max(terms, 0))
        total = total * tl.exp(top - highest) + tl.sum(tl.exp(terms - highest), 0)
        top = highest
    tl.store(out + row, tl.load(energy + row) - top - tl.log(total))
