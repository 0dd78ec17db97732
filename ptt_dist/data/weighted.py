"""Rows that count by their weights, so that a row of weight 2 acts as that row twice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.summary import site_frequencies

SAMPLE_ROWS = 65_536


@dataclass(frozen=True, eq=False)
class WeightedRows:
    rows: NDArray[np.uint8]
    weights: NDArray[np.float64] | None = None  # None: all count the same.

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _cumulative(self) -> NDArray[np.float64] | None:
        return None if self.weights is None else np.cumsum(self.weights)

    @property
    def total(self) -> float:
        """The sum of the weights: for an alignment, its effective number of sequences."""
        return float(len(self) if self._cumulative is None else self._cumulative[-1])

    @cached_property
    def worth(self) -> float:
        """In rows. Weights that were scaled down, say to a sum of 1, are scaled back."""
        return self.total / (1.0 if self.weights is None else min(1.0, self.weights.max()))

    def pick(self, places: NDArray[np.float64], stretches: int) -> NDArray[np.int64]:
        """The rows at `places`, when the whole weight is laid out from 0 to `stretches`."""
        points = places * (self.total / stretches)
        if self._cumulative is None:
            return np.minimum(points.astype(np.int64), len(self) - 1)
        return np.searchsorted(
            self._cumulative, np.minimum(points, np.nextafter(self.total, 0)), "right"
        )

    def spread(self, count: int) -> NDArray[np.uint8]:
        """`count` rows at even steps of weight. Each comes as often as is due, to within one."""
        return self.rows[self.pick(np.arange(count) + 0.5, count)]

    @cached_property
    def sample(self) -> NDArray[np.uint8]:
        """Unweighted rows with the same distribution, for directions, clusters and modes."""
        if self.weights is None:
            return self.rows
        return self.spread(min(max(round(self.worth), len(self)), SAMPLE_ROWS))

    def at_most(self, count: int) -> "WeightedRows":
        return self if len(self) <= count else WeightedRows(self.spread(count))

    def frequencies(self, alphabet: Alphabet) -> NDArray[np.float64]:
        return site_frequencies(self.rows, alphabet, self.weights)
