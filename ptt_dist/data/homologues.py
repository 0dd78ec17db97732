"""Counts each row's close homologues, and clusters the rows that a chain of them links.

Two rows are close if they agree in at least 80% of all columns; two gaps agree.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.duplicates import first_copies
from ptt_dist.data.identity import LANES, STEP, WORDS, compare_tile, counter_origin, join_pairs
from ptt_dist.data.table import row_blocks

IDENTITY_PERCENT = 80
EXACT_WORK = 10**13  # Pairs × columns: 258,000 rows × 300, or 200,000 × 500.
_LEAST_COLUMNS = 200  # A narrower pair costs about as much.
_SORTED_ROUNDS, _SORTED_COLUMNS = 16, 32
_TASK_WORK = 5 * 10**10  # Under a second, so that a stop is soon noticed.

Indices = NDArray[np.int64]
Found = tuple[Indices, NDArray[np.int32], Indices]  # Members, their counts, their parents.


@dataclass(frozen=True, eq=False)
class Homologues:
    counts: NDArray[np.float64]  # (rows,) of close rows, the row itself included.
    clusters: Indices  # (rows,) the first row of each one's cluster.
    exact: bool


@dataclass(frozen=True)
class Workers:
    threads: int = 1
    check: Callable[[], None] = lambda: None  # Called often; it may raise to end the search.


def all_pairs_work(count: int, columns: int) -> int:
    return count * (count - 1) // 2 * max(columns, _LEAST_COLUMNS)


def _aligned_zeros(*shape: int) -> NDArray[np.int32]:
    """So that no vector straddles two cache lines."""
    memory = np.zeros(4 * math.prod(shape) + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start - 64].view(np.int32).reshape(shape)


class _Search:
    """Over the distinct rows, which `members` number from 0."""

    def __init__(self, rows: NDArray[np.uint8], workers: Workers) -> None:
        self.rows, self.workers = rows, workers
        self.distinct, self.of_row, copies = np.unique(
            first_copies(rows), return_inverse=True, return_counts=True
        )
        self.copies = copies.astype(np.int32)
        self.parents = np.arange(len(self.distinct))
        self.pair_work = all_pairs_work(2, rows.shape[1])
        # In whole numbers, so that exactly 80% is close whatever the width.
        self.origin = counter_origin(rows.shape[1] * (100 - IDENTITY_PERCENT) // 100)
        self.states = int(rows.max()) + 1
        rng = np.random.default_rng(0)
        self.variability = np.full(rows.shape[1], 1e-3)
        pairs = rng.choice(self.distinct, (2, 2048))
        for block in row_blocks(pairs.shape[1], rows.shape[1]):
            self.variability += (rows[pairs[0, block]] != rows[pairs[1, block]]).sum(0)
        # The most variable first, which rules out a distant pair soonest.
        self.columns = np.pad(np.argsort(-self.variability), (0, -rows.shape[1] % STEP))

    def _compare(self, members: Indices, start: int, met: NDArray[np.int32]) -> Found:
        counts, parents = np.zeros(len(members), np.int32), np.arange(len(members))
        given = self.distinct[members], self.copies[members], met.take(members, axis=1)
        space = _aligned_zeros(len(self.columns), self.states, WORDS), _aligned_zeros(3, LANES)
        for first in range(start, len(members), LANES):
            compare_tile(
                self.rows, self.columns, self.origin, *given, first, *space, counts, parents
            )
        return members, counts, parents

    def _tasks(self, blocks: list[Indices], skipped: int) -> Iterator[tuple[Indices, int]]:
        for block in blocks:
            step = LANES * max(1, _TASK_WORK // (LANES * len(block) * self.pair_work))
            for start in range(skipped, len(block), step):
                yield block[: start + step], start

    def count(
        self, blocks: list[Indices], met: NDArray[np.int32] | None = None, skipped: int = 0
    ) -> Indices:
        """Count and join the close pairs within each block, but for those that have `met`.

        A block's first `skipped` members are not compared with one another.
        """
        met = np.zeros((0, len(self.distinct)), np.int32) if met is None else met
        totals = np.zeros(len(self.distinct), np.int64)
        pending: deque[Future[Found]] = deque()

        def collect(leaving: int) -> None:
            while len(pending) > leaving:
                members, counts, parents = pending.popleft().result()
                totals[members] += counts
                join_pairs(self.parents, members, members[parents])
                self.workers.check()

        with ThreadPoolExecutor(self.workers.threads) as pool:
            for members, start in self._tasks(blocks, skipped):
                pending.append(pool.submit(self._compare, members, start, met))
                collect(2 * self.workers.threads)
            collect(0)
        return totals

    def _sorted(self, rng: np.random.Generator) -> Indices:
        """In the order of some random columns, on which close rows tend to agree."""
        chances = self.variability / self.variability.sum()
        columns = rng.choice(len(chances), min(_SORTED_COLUMNS, len(chances)), False, chances)
        keys = np.zeros((len(self.distinct), _SORTED_COLUMNS), np.uint8)
        keys[:, : len(columns)] = self.rows.take(columns, axis=1)[self.distinct]
        words = keys.view(">u8").astype(np.uint64).T
        return np.lexsort([rng.random(len(keys)), *words[::-1]])

    def estimate(self, work: int) -> NDArray[np.float64]:
        """Unbiased counts. Half the work seeks close pairs, and half samples the missed ones."""
        rng, count = np.random.default_rng(0), len(self.distinct)
        partners = work // (count * self.pair_work)

        def cut(order: Indices, size: int) -> list[Indices]:
            blocks = math.ceil(count / max(size, LANES))
            return [order[a:b] for a, b in pairwise(np.arange(blocks + 1) * count // blocks)]

        met, totals = np.zeros((_SORTED_ROUNDS, count), np.int32), np.zeros(count)
        for turn in range(_SORTED_ROUNDS):
            blocks = cut(self._sorted(rng), partners // _SORTED_ROUNDS)
            totals += self.count(blocks, met[:turn])
            for number, block in enumerate(blocks):
                met[turn, block] = number
        blocks = [np.sort(block) for block in cut(rng.permutation(count), partners)]
        return totals + len(blocks) * self.count(blocks, met)

    def clusters(self) -> Indices:
        roots = self.parents
        while not np.array_equal(roots, above := roots[roots]):
            roots = above
        return self.distinct[roots][self.of_row]


def find_homologues(
    rows: NDArray[np.uint8], workers: Workers | None = None, work: int = EXACT_WORK
) -> Homologues:
    """Exact if all pairs of distinct rows take at most `work`; else estimated with about as much.

    An estimate joins only rows that are close, and all duplicates, but can miss a link.
    """
    search = _Search(rows, workers or Workers())
    count = len(search.distinct)
    exact = all_pairs_work(count, rows.shape[1]) <= work
    others = search.count([np.arange(count)]) if exact else search.estimate(work)
    counts = (others + search.copies).astype(np.float64)
    return Homologues(counts[search.of_row], search.clusters(), exact)


def count_homologues(
    rows: NDArray[np.uint8], chosen: Indices, workers: Workers | None = None
) -> Indices:
    """The exact counts of a few `chosen` rows."""
    search = _Search(rows, workers or Workers())
    wanted = np.zeros(len(search.distinct), bool)
    wanted[search.of_row[chosen]] = True
    others = search.count([np.argsort(wanted, kind="stable")], skipped=int((~wanted).sum()))
    return (others + search.copies)[search.of_row[chosen]]
