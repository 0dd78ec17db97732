"""Sweeps and energies. A block of chains runs all its sweeps while its data are in the cache.

Visible units come in *panels*: PANEL_VECTORS vectors of binary sites, or all the letters of 16
sites. A panel's fields are drawn from as soon as they are computed, and never leave the cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ptt_dist.kernels.cpu.draws import derive, draw_bits, draw_letters, uniforms
from ptt_dist.kernels.cpu.lookup import product
from ptt_dist.kernels.cpu.product import put_terms
from ptt_dist.kernels.cpu.simd import (
    LANES,
    append_where,
    exp_bounded,
    fma,
    inlined,
    kernel,
    lane,
    lane_numbers,
    lane_product,
    lane_sum,
    load,
    load_first,
    maximum,
    minimum,
    pick,
    store,
    store_first,
    to_floats,
    zero_ints,
)

PANEL_VECTORS = 12
_CACHED_ROWS, _CACHED_WEIGHTS = 1500, 1 << 20
_SPARSE_SHARE = 0.25


class Tables(NamedTuple):
    """A model's arrays. Hidden units and sites are padded to whole vectors."""

    letters: int  # 1 for binary units.
    step: float
    integers: Any  # int16 (units, ≥ hidden)
    to_hidden: Any  # Packed; empty for q states, whose fields are sums of rows of `integers`.
    visible_bias: Any  # (vectors of sites, letters, LANES)
    hidden_bias: Any  # So negative in the padding that those units add no energy.


class Scratch(NamedTuple):
    """One thread's working space for a block."""

    visible: Any  # Left operands of the products.
    hidden: Any
    fields: Any  # int32 (chains of a block, hidden)
    panel: Any  # int32 (rows of one product, units of a panel)
    ones: Any  # int32 (sites,)
    lookup: Any


@inlined
def _list_ones(states: Any, row: int, stride: int, out: Any) -> int:
    """Write where the weights of a row's set bits begin, and return how many there are."""
    sites, count = states.shape[1], 0
    for site in range(0, sites, LANES):
        bits = load_first(states, row * sites + site, sites - site)
        count += append_where(out, count, (lane_numbers() + site) * stride, bits)
    return count


@kernel
def _sum_set_rows(model: Any, states: Any, work: Any) -> None:
    table, width = model.integers, work.fields.shape[1]
    for row in range(len(states)):
        starts = work.ones[: _list_ones(states, row, width, work.ones)]
        for column in range(0, width, 4 * LANES):
            first = min(column, width - 4 * LANES)  # The last strip overlaps the one before.
            a = b = c = d = zero_ints()
            for start in starts:
                at = start + first
                a, b = a + load(table, at), b + load(table, at + LANES)
                c, d = c + load(table, at + 2 * LANES), d + load(table, at + 3 * LANES)
            for index, total in enumerate((a, b, c, d)):
                store(work.fields, row * width + first + index * LANES, total)


@kernel
def _binary_fields(model: Any, states: Any, work: Any) -> None:
    """Few set bits, as in images, are quicker to add up than to multiply. The sums are the same."""
    count, ones = len(states), 0
    if work.fields.shape[1] >= 4 * LANES and model.integers.size <= _CACHED_WEIGHTS:
        for row in (0, count // 2, count - 1):
            ones += _list_ones(states, row, 1, work.ones)
        if ones < 3 * _SPARSE_SHARE * states.shape[1]:
            _sum_set_rows(model, states, work)
            return
    left, vectors = work.visible[:count], len(model.to_hidden)
    for first in range(0, vectors, PANEL_VECTORS):
        some = min(PANEL_VECTORS, vectors - first)
        product(left, model.to_hidden, first, some, work.fields, first * LANES, work.lookup)


@kernel
def _sum_letter_rows(model: Any, states: Any, fields: Any) -> None:
    """One strip of the weights at a time serves all the chains from the second-level cache."""
    table, width, sites = model.integers, fields.shape[1], states.shape[1]
    stride, wide = table.shape[1], width - width % (4 * LANES)
    stretch = max(1, _CACHED_ROWS // model.letters)
    for at in range(0, len(states) * width, LANES):
        store(fields, at, zero_ints())
    for first in range(0, sites, stretch):
        # Unsigned, which spares a test for negative indices.
        some = range(np.uintp(first), np.uintp(min(first + stretch, sites)))
        for column in range(0, wide, 4 * LANES):
            for row in range(len(states)):
                to, start = row * width + column, first * model.letters * stride + column
                a, b = load(fields, to), load(fields, to + LANES)
                c, d = load(fields, to + 2 * LANES), load(fields, to + 3 * LANES)
                for site in some:
                    at = start + states[row, site] * stride
                    a, b = a + load(table, at), b + load(table, at + LANES)
                    c, d = c + load(table, at + 2 * LANES), d + load(table, at + 3 * LANES)
                    start += model.letters * stride
                store(fields, to, a)
                store(fields, to + LANES, b)
                store(fields, to + 2 * LANES, c)
                store(fields, to + 3 * LANES, d)
        for column in range(wide, width, LANES):
            for row in range(len(states)):
                to, start = row * width + column, first * model.letters * stride + column
                a = load(fields, to)
                for site in some:
                    a = a + load(table, start + states[row, site] * stride)
                    start += model.letters * stride
                store(fields, to, a)


@inlined
def _visible_term(model: Any, states: Any, row: int) -> float:
    sites = states.shape[1]
    total = to_floats(zero_ints())
    for site in range(0, sites, LANES):
        values = load_first(states, row * sites + site, sites - site)
        if model.letters == 1:
            total = total + to_floats(values) * load(model.visible_bias, site)
        else:
            total = total + pick(model.visible_bias, site * model.letters, values)
    return lane_sum(total)


@inlined
def _hidden_term(model: Any, fields: Any, row: int) -> float:
    """Σ softplus(x) = Σ max(x, 0) + log Π (1 + e^−|x|), with one logarithm per 512 units."""
    width, total = fields.shape[1], 0.0
    for first in range(0, width, 32 * LANES):
        linear = to_floats(zero_ints())
        factors = linear + 1.0
        for unit in range(first, min(first + 32 * LANES, width), LANES):
            raw = to_floats(load(fields, row * width + unit))
            x = fma(raw, model.step, load(model.hidden_bias, unit))
            linear = linear + maximum(x, 0.0)
            factors = fma(exp_bounded(maximum(minimum(x, x * -1.0), -80.0)), factors, factors)
        total += lane_sum(linear) + math.log(lane_product(factors))
    return total


@kernel
def mix_energy(
    model: Any, fields: Any, means: Any, log_weights: Any, own: float, terms: Any, energy: Any
) -> None:
    """`means` is (hidden, components), with the components padded to four whole vectors."""
    hidden, components = means.shape
    for row in range(len(fields)):
        top = to_floats(zero_ints()) - 3e38
        for at in range(0, components, 4 * LANES):
            a = b = c = d = to_floats(zero_ints())
            for unit in range(hidden):
                x, source = fields[row, unit] * model.step, unit * components + at
                a, b = fma(load(means, source), x, a), fma(load(means, source + LANES), x, b)
                c = fma(load(means, source + 2 * LANES), x, c)
                d = fma(load(means, source + 3 * LANES), x, d)
            for index, part in enumerate((a, b, c, d)):
                term = part + load(log_weights, at + index * LANES)
                store(terms, at + index * LANES, term)
                top = maximum(top, term)
        highest = lane(top, 0)
        for index in range(1, LANES):
            highest = max(highest, lane(top, index))
        total = to_floats(zero_ints())
        for at in range(0, components, LANES):
            total = total + exp_bounded(maximum(load(terms, at) - highest, -80.0))
        relative = highest - _hidden_term(model, fields, row)
        shift = max(relative, 0.0)
        weight = own * math.exp(-shift) + lane_sum(total) * math.exp(relative - shift)
        energy[row] -= shift + math.log(weight)


@kernel
def _finish(model: Any, states: Any, work: Any, fields: Any, energy: Any) -> None:
    for at in range(0, fields.size, LANES):
        store(fields, at, load(work.fields, at))
    for row in range(len(states)):
        energy[row] = -_visible_term(model, states, row) - _hidden_term(model, fields, row)


@kernel
def evaluate(model: Any, states: Any, fields: Any, energy: Any, work: Any) -> None:
    sites, words = states.shape[1], work.visible.shape[1]
    size = len(work.fields)
    for start in range(0, len(states), size):
        block = states[start : start + size]
        if model.letters == 1:
            for row in range(len(block)):
                for site in range(0, sites, LANES):
                    bits = load_first(block, row * sites + site, sites - site)
                    put_terms(work.visible, row * words, site, bits)
            _binary_fields(model, block, work)
        else:
            _sum_letter_rows(model, block, work.fields)
        _finish(model, block, work, fields[start : start + size], energy[start : start + size])


@kernel
def draw_hidden(model: Any, fields: Any, count: int, key: int, first: int, work: Any) -> None:
    width, words = fields.shape[1], work.hidden.shape[1]
    for row in range(count):
        chain_key = derive(key, first + row)
        for unit in range(0, width, LANES):
            raw, bias = load(fields, row * width + unit), load(model.hidden_bias, unit)
            bits = draw_bits(raw, model.step, bias, uniforms(chain_key, unit))
            put_terms(work.hidden, row * words, unit, bits)


@inlined
def fill_panel(to_visible: Any, first: int, vectors: int, row: int, end: int, work: Any) -> None:
    product(work.hidden[row:end], to_visible, first, vectors, work.panel, 0, work.lookup)


@kernel
def _draw_binary(model: Any, to_visible: Any, states: Any, key: int, first: int, work: Any) -> None:
    (count, sites), words, width = states.shape, work.visible.shape[1], work.panel.shape[1]
    for vector in range(0, len(to_visible), PANEL_VECTORS):
        vectors = min(PANEL_VECTORS, len(to_visible) - vector)
        for tile in range(0, count, len(work.panel)):
            end = min(tile + len(work.panel), count)
            fill_panel(to_visible, vector, vectors, tile, end, work)
            for row in range(tile, end):
                chain_key = derive(key, first + row)
                for offset in range(0, vectors * LANES, LANES):
                    site = vector * LANES + offset
                    raw = load(work.panel, (row - tile) * width + offset)
                    bias = load(model.visible_bias, site)
                    bits = draw_bits(raw, model.step, bias, uniforms(chain_key, site))
                    put_terms(work.visible, row * words, site, bits)
                    store_first(states, row * sites + site, bits, sites - site)


@kernel
def _draw_potts(model: Any, to_visible: Any, states: Any, key: int, first: int, work: Any) -> None:
    (count, sites), letters, width = states.shape, model.letters, work.panel.shape[1]
    for site in range(0, sites, LANES):
        for tile in range(0, count, len(work.panel)):
            end = min(tile + len(work.panel), count)
            fill_panel(to_visible, site // LANES * letters, letters, tile, end, work)
            for row in range(tile, end):
                drawn = draw_letters(
                    work.panel, (row - tile) * width, model.step, model.visible_bias,
                    site * letters, letters, uniforms(derive(key, first + row), site),
                )  # fmt: skip
                store_first(states, row * sites + site, drawn, sites - site)


@kernel
def sweep(
    model: Any,
    to_visible: Any,
    states: Any,
    fields: Any,
    energy: Any,
    key: int,
    first: int,
    sweeps: int,
    work: Any,
) -> None:
    size = len(work.fields)
    for start in range(0, len(states), size):
        block, block_fields = states[start : start + size], fields[start : start + size]
        for index in range(sweeps):
            hidden_key, visible_key = derive(key, 2 * index), derive(key, 2 * index + 1)
            source = work.fields if index else block_fields
            draw_hidden(model, source, len(block), hidden_key, first + start, work)
            if model.letters == 1:
                _draw_binary(model, to_visible, block, visible_key, first + start, work)
                _binary_fields(model, block, work)
            else:
                _draw_potts(model, to_visible, block, visible_key, first + start, work)
                _sum_letter_rows(model, block, work.fields)
        _finish(model, block, work, block_fields, energy[start : start + size])
