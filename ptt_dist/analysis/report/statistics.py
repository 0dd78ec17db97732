"""Moments and nearest neighbours of rows, in bounded time and memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.summary import sample_rows, site_frequencies

Rows = NDArray[np.uint8]
Integers = NDArray[np.int64]
PAIRED_UNITS = 200  # Covariances are of all pairs among so many units.
MOMENT_ROWS = 50_000
QUERIES = 1000
SEARCH_WORK = 2e11  # Multiplications in one search for neighbours: a few seconds.
CLOSEST = 5
_BLOCK_ROWS, _BLOCK_SITES = 2048, 2048


@dataclass(frozen=True, eq=False)
class Moments:
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]
    rows: int


def paired_units(train: Rows, alphabet: Alphabet, rng: np.random.Generator) -> Integers:
    """Drawn in proportion to their variance, since most letters of a protein's site never occur."""
    means = site_frequencies(train, alphabet)
    variances = means * (1 - means) + 1e-12
    count = min(PAIRED_UNITS, len(means))
    return rng.choice(len(means), count, replace=False, p=variances / variances.sum())


def moments(rows: Rows, alphabet: Alphabet, units: Integers) -> Moments:
    """The mean of every unit, and the covariances of `units` that are at different sites."""
    some = rows[:: -(-len(rows) // MOMENT_ROWS)]
    sites, states = (units, 1) if alphabet.is_binary else np.divmod(units, alphabet.states)
    active = (some[:, sites] == states).astype(np.float32)
    active -= active.mean(0, dtype=np.float64)
    covariances = (active.T @ active / len(some))[sites[:, None] < sites]
    return Moments(site_frequencies(rows, alphabet), covariances.astype(np.float64), len(rows))


def nearest(
    queries: Rows, reference: Rows, selves: Integers | None = None
) -> tuple[Integers, Integers]:
    """Each query's least Hamming distance to a reference row, and that row.

    `selves` gives, for queries that are reference rows, the row that each must pass over.
    """
    best, found = np.full(len(queries), -1), np.zeros(len(queries), np.int64)
    sites, states = queries.shape[1], np.unique(queries)
    for first in range(0, len(reference), _BLOCK_ROWS):
        block = reference[first : first + _BLOCK_ROWS]
        matches = np.zeros((len(queries), len(block)), np.float32)
        for start in range(0, sites, _BLOCK_SITES):
            left, right = (rows[:, start : start + _BLOCK_SITES] for rows in (queries, block))
            for state in states:
                matches += (left == state).astype(np.float32) @ (right == state).T
        if selves is not None:
            matches[selves[:, None] == np.arange(first, first + len(block))] = -1
        most = matches.max(1).astype(np.int64)
        found = np.where(most > best, first + matches.argmax(1), found)
        best = np.maximum(best, most)
    return sites - best, found


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Distances are in sites that differ."""

    reference_rows: int  # Of training and of held-out rows alike: more rows would be nearer.
    to_train: Integers
    to_test: Integers | None
    of_data: Integers | None  # To the same training rows, of real rows other than themselves.
    searched_rows: int  # Of the wider search behind the next two.
    copies: int
    closest: list[tuple[int, int]]  # The training row and the distance, for the closest samples.

    @property
    def nearer_to_train(self) -> float | None:
        """The share of samples, ties halved. It is 1/2 if the model favours no training row."""
        if self.to_test is None:
            return None
        return float((1 + np.sign(self.to_test - self.to_train).mean()) / 2)


def neighbours(
    samples: Rows, train: Rows, test: Rows | None, alphabet: Alphabet, seed: int
) -> Neighbours:
    rng = np.random.default_rng(seed)  # The same reference rows for every run on these data.
    affordable = max(100, int(SEARCH_WORK / (QUERIES * train.shape[1] * alphabet.states)))
    size = min(len(train), len(train if test is None else test), affordable // 3)
    reference, queries = sample_rows(train, size, rng), samples[:QUERIES]
    to_test = of_data = None
    if test is not None:
        to_test = nearest(queries, sample_rows(test, size, rng))[0]
        of_data = nearest(sample_rows(test, QUERIES, rng), reference)[0]
    elif size > 1:
        selves = rng.permutation(size)[:QUERIES]
        of_data = nearest(reference[selves], reference, selves)[0]
    stride = -(-len(train) // affordable)
    distances, rows = nearest(queries, train[::stride])
    order = np.argsort(distances, kind="stable")[:CLOSEST]
    closest = [(int(rows[i]) * stride, int(distances[i])) for i in order]
    to_train, copies = nearest(queries, reference)[0], int((distances == 0).sum())
    return Neighbours(size, to_train, to_test, of_data, len(train[::stride]), copies, closest)
