"""Rounding, transposing and copying: the passes that move data between the products."""

from typing import Any

from ptt_dist.kernels.cpu.simd import LANES, kernel, load_first, round_to_ints, store


@kernel
def round_rows(weights: Any, per_step: float, integers: Any) -> None:
    hidden, width = weights.shape[1], integers.shape[1]
    for row in range(len(weights)):
        for unit in range(0, width, LANES):
            values = load_first(weights, row * hidden + unit, hidden - unit)
            store(integers, row * width + unit, round_to_ints(values * per_step))


@kernel
def pack_transposed(words: Any, letters: int, packed: Any) -> None:
    """Pack (units, words along the hidden units) with one vector per 16 sites and letter."""
    sites, depth = len(words) // letters, packed.shape[1]
    for vector in range(len(packed)):
        first, letter = vector // letters * LANES, vector % letters
        some = min(LANES, sites - first)
        for start in range(0, depth, 128):  # What is being written stays in the cache.
            for index in range(LANES):
                source = words[(first + min(index, some - 1)) * letters + letter]
                for word in range(start, min(start + 128, depth)):
                    packed[vector, word, index] = source[word] if index < some else 0


@kernel
def copy_rows(mask: Any, source: Any, target: Any) -> None:
    from_rows, to_rows = source.reshape(len(mask), -1), target.reshape(len(mask), -1)
    for row in range(len(mask)):
        if mask[row]:
            from_row, to_row = from_rows[row], to_rows[row]
            for column in range(len(to_row)):
                to_row[column] = from_row[column]
