"""The Metropolis flip of one hidden unit with the visible layer summed out.

The ratio of the two weights is Π over sites of ⟨exp(±W)⟩ under p(v | h), which needs one product.
"""

import math
from typing import Any

from ptt_dist.kernels.cpu.draws import chain_uniform, derive, logits_of_letters, odds_against
from ptt_dist.kernels.cpu.gibbs import PANEL_VECTORS, draw_hidden, fill_panel
from ptt_dist.kernels.cpu.product import get_terms
from ptt_dist.kernels.cpu.simd import (
    LANES,
    exp_bounded,
    fma,
    inlined,
    kernel,
    lane_product,
    lane_sum,
    load,
    maximum,
    reinterpret,
    store,
    to_floats,
    zero_ints,
)
from ptt_dist.kernels.interface import CERTAIN

_ONE = 0x3F800000  # The bits of 1.0.


@inlined
def _letters_factor(model: Any, panel: Any, at: int, boosts: Any, boost_at: int, unit: int) -> Any:
    top = logits_of_letters(panel, at, model.step, model.visible_bias, unit, model.letters)
    plain = boosted = to_floats(zero_ints())
    for letter in range(0, model.letters * LANES, LANES):
        weight = exp_bounded(maximum(reinterpret(load(panel, at + letter)) - top, -80.0))
        plain, boosted = plain + weight, fma(weight, load(boosts, boost_at + letter), boosted)
    return boosted / plain


@kernel
def _multiply_factors(
    model: Any, to_visible: Any, count: int, boosts: Any, bits: Any, products: Any, work: Any
) -> None:
    """`products` holds, for each chain, a vector of mantissas and one of binary exponents."""
    letters, width = model.letters, work.panel.shape[1]
    span = PANEL_VECTORS if letters == 1 else letters
    for vector in range(0, len(to_visible), span):
        vectors = min(span, len(to_visible) - vector)
        for tile in range(0, count, len(work.panel)):
            end = min(tile + len(work.panel), count)
            fill_panel(to_visible, vector, vectors, tile, end, work)
            for row in range(tile, end):
                own = 2 * row * LANES
                mantissa, exponent = load(products, own), load(products, own + LANES)
                for offset in range(0, vectors * LANES, letters * LANES):
                    at, unit = (row - tile) * width + offset, vector * LANES + offset
                    boost_at = bits[row] * boosts.shape[1] + unit
                    if letters == 1:
                        bias = load(model.visible_bias, unit)
                        odds = odds_against(load(work.panel, at), model.step, bias)
                        factor = (odds + load(boosts, boost_at)) / (odds + 1.0)
                    else:
                        factor = _letters_factor(model, work.panel, at, boosts, boost_at, unit)
                    product = reinterpret(factor * reinterpret(mantissa))
                    mantissa = (product & 0x7FFFFF) | _ONE
                    exponent = exponent + (product >> 23) - 127
                store(products, own, mantissa)
                store(products, own + LANES, exponent)


@kernel
def offer_flip(
    model: Any,
    to_visible: Any,
    fields: Any,
    unit: int,
    boosts: Any,
    key: int,
    first: int,
    bits: Any,
    products: Any,
    work: Any,
) -> None:
    """`boosts` is exp(W) and exp(−W) of `unit`, each laid out like the visible biases."""
    width, words = fields.shape[1], work.hidden.shape[1]
    for start in range(0, len(fields), len(work.fields)):
        block = fields[start : start + len(work.fields)]
        draw_hidden(model, block, len(block), derive(key, 0), first + start, work)
        for row in range(len(block)):
            for column in range(0, width, LANES):
                drawn = get_terms(work.hidden, row * words, column)
                store(block, row * width + column, (drawn * 2 - 1) * CERTAIN)
            bits[row] = block[row, unit] > 0
            store(products, 2 * row * LANES, zero_ints() + _ONE)
            store(products, (2 * row + 1) * LANES, zero_ints())
        _multiply_factors(model, to_visible, len(block), boosts, bits, products, work)
        for row in range(len(block)):
            mantissa = lane_product(reinterpret(load(products, 2 * row * LANES)))
            exponent = lane_sum(to_floats(load(products, (2 * row + 1) * LANES)))
            gain = exponent * math.log(2.0) + (1 - 2 * bits[row]) * model.hidden_bias[unit]
            if math.log(chain_uniform(derive(key, 1), first + start + row) / mantissa) < gain:
                block[row, unit] = -block[row, unit]
