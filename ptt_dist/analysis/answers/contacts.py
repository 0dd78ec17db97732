"""Pairs of sites, ranked by the couplings that the hidden units induce between them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.answers.units import unit_moments, zero_sum_weights
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.errors import InputError
from ptt_dist.model.rbm import Rbm

PAIR = np.dtype([("i", np.int64), ("j", np.int64), ("score", np.float64)])
MOST_PAIRS = 20_000_000  # They are sorted in memory: all those of 6,325 sites.
_BLOCK_COUPLINGS = 1 << 22


def pair_count(sites: int, separation: int, top: int | None) -> int:
    for name, value in (("separation", separation), ("top", top)):
        if value is not None and value < 1:
            raise InputError(f"--{name} {value} is refused. Give 1 or more.")
    apart = max(0, sites - separation)
    count = apart * (apart + 1) // 2
    count = count if top is None else min(count, top)
    if count > MOST_PAIRS:
        raise InputError(
            f"{count:,} pairs of {sites:,} sites are too many to list. "
            f"Ask for the best with --top N, up to {MOST_PAIRS:,}."
        )
    return count


def _norms(factors: NDArray[np.float32]) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Rows of the matrix of Frobenius norms of factors[i] @ factors[j].T, with a zero diagonal."""
    sites, letters, hidden = factors.shape
    flat, step = factors.reshape(-1, hidden), max(1, _BLOCK_COUPLINGS // (sites * letters**2))
    for start in range(0, sites, step):
        couplings = factors[start : start + step].reshape(-1, hidden) @ flat.T
        squares = np.square(couplings, out=couplings).reshape(-1, letters, sites, letters)
        norms = np.sqrt(squares.sum(1).sum(2, dtype=np.float64))
        np.fill_diagonal(norms[:, start:], 0)
        yield slice(start, start + len(norms)), norms


def _best(parts: list[NDArray[Any]], count: int) -> NDArray[Any]:
    pairs = np.concatenate(parts)
    return pairs[np.argsort(-pairs["score"], kind="stable")[:count]]


def rank_pairs(
    model: Rbm, alphabet: Alphabet, data: WeightedRows, separation: int, count: int
) -> NDArray[Any]:
    """The best `count` pairs by J_ij(a, b) = Σ_μ W_iμ(a) W_jμ(b) ⟨Var h_μ⟩.

    A pair's score is the norm of J without the gap, less the average product of its two sites.
    """
    sites, weights = model.shape.sites, zero_sum_weights(model)
    if "-" in alphabet.letters:
        weights = np.delete(weights, alphabet.letters.index("-"), 1)
    factors = weights * np.sqrt(unit_moments(model, alphabet, data)[1], dtype=np.float32)
    # Two passes, so that the matrix of all pairs is never held.
    means = np.concatenate([norms.sum(1) for _, norms in _norms(factors)]) / max(1, sites - 1)
    relative = means / (means.mean() or 1)
    parts, floor, columns = [np.empty(0, PAIR)], -np.inf, np.arange(sites)
    for block, norms in _norms(factors):
        scores = norms - means[block, None] * relative
        apart = columns - columns[block, None] >= min(separation, sites)
        i, j = np.nonzero(apart & (scores > floor))
        parts.append(part := np.empty(len(i), PAIR))
        part["i"], part["j"], part["score"] = block.start + i + 1, j + 1, scores[i, j]
        if sum(map(len, parts)) > 2 * count:
            parts = [_best(parts, count)]
            floor = parts[0]["score"][-1]
    return _best(parts, count)
