"""The gradient's integer sums over rows."""

from typing import Any

from ptt_dist.kernels.cpu.draws import odds_against
from ptt_dist.kernels.cpu.product import TILE_ROWS, multiply, pack
from ptt_dist.kernels.cpu.simd import (
    LANES,
    inlined,
    kernel,
    load,
    load_first,
    round_to_ints,
    store,
    store_first,
    to_floats,
    zero_ints,
)
from ptt_dist.kernels.interface import MEAN_SCALE

SITE_GROUP, COLUMN_GROUP = 4, 4 * LANES  # For q states: sums that stay in the first-level cache.


@inlined
def _add(out: Any, at: int, vector: Any, count: int) -> None:
    store_first(out, at, load_first(out, at, count) + vector, count)


@kernel
def quantise_means(model: Any, fields: Any, sign: int, means: Any) -> None:
    width = fields.shape[1]
    scale = to_floats(zero_ints() + sign * MEAN_SCALE)
    for row in range(len(fields)):
        for unit in range(0, width, LANES):
            at = row * width + unit
            odds = odds_against(load(fields, at), model.step, load(model.hidden_bias, unit))
            store(means, at, round_to_ints(scale / (odds + 1.0)))


@kernel
def add_columns(matrix: Any, first: int, factor: int, out: Any) -> None:
    """Add `factor` times the sums of the columns from `first` on."""
    for column in range(0, len(out), LANES):
        total, count = zero_ints(), len(out) - column
        for row in range(len(matrix)):
            total = total + load_first(matrix, row * matrix.shape[1] + first + column, count)
        _add(out, column, total * factor, count)


@kernel
def add_binary_pairs(
    states: Any, first: int, packed_means: Any, pairs: Any, packed_sites: Any, tile: Any
) -> None:
    """Add v·⟨h⟩ for the sites from `first` on, one per row of `pairs`."""
    (sites, hidden), width = pairs.shape, tile.shape[1]
    for site in range(0, sites, TILE_ROWS):
        if site % LANES == 0:
            pack(states, first + site, packed_sites)
        vectors = len(packed_means)
        multiply(packed_sites, site % LANES, 1, LANES, packed_means, 0, vectors, tile, 0, width)
        for row in range(min(TILE_ROWS, sites - site)):
            for unit in range(0, hidden, LANES):
                total = load(tile, row * width + unit)
                _add(pairs, (site + row) * hidden + unit, total, hidden - unit)


@kernel
def add_potts_pairs(
    states: Any, first: int, means: Any, unit_count: int, pairs: Any, counts: Any, group: Any
) -> None:
    """Add v·⟨h⟩ and v for the sites from `first` on: each row adds its means to one letter."""
    (sites, letters, hidden), width = pairs.shape, means.shape[1]
    for row in range(len(states)):
        for site in range(sites):
            counts[site, states[row, first + site]] += unit_count
    for column in range(0, width, COLUMN_GROUP):
        columns = min(COLUMN_GROUP, width - column)
        for start in range(0, sites, SITE_GROUP):
            some = min(SITE_GROUP, sites - start)
            for at in range(0, some * letters * COLUMN_GROUP, LANES):
                store(group, at, zero_ints())
            for row in range(len(states)):
                source = row * width + column
                for site in range(some):
                    at = (site * letters + states[row, first + start + site]) * COLUMN_GROUP
                    for unit in range(0, COLUMN_GROUP, LANES):
                        if unit < columns:
                            total = load(group, at + unit) + load(means, source + unit)
                            store(group, at + unit, total)
            for letter in range(some * letters):
                at = (start * letters + letter) * hidden + column
                for unit in range(0, columns, LANES):
                    total = load(group, letter * COLUMN_GROUP + unit)
                    _add(pairs, at + unit, total, hidden - column - unit)
