"""log Z by Bennett's acceptance ratio, with a standard error from the samples' ancestry.

Every sample descends, through swaps and reservoirs, from one exact draw of the first rung, and
inherits that draw's *lineage*. Samples are correlated, in time and from link to link, only within a
lineage. So each estimate keeps how far each lineage pulled it, the pulls add up along the ladder,
and their spread is the standard error (a cluster-robust, or sandwich, estimate).
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

LINEAGES = 128
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    pulls: Floats = field(default_factory=lambda: np.zeros(LINEAGES))
    closed_variance: float = 0.0  # Of lineages that have since been renumbered.

    @property
    def error(self) -> float:
        variance = np.square(self.pulls).sum() * LINEAGES / (LINEAGES - 1)
        return float(np.sqrt(variance + self.closed_variance))

    def __add__(self, other: "Estimate") -> "Estimate":
        closed = self.closed_variance + other.closed_variance
        return Estimate(self.value + other.value, self.pulls + other.pulls, closed)

    def closed(self) -> "Estimate":
        """The same estimate, to be continued with newly numbered lineages."""
        return Estimate(self.value, closed_variance=self.error**2)

    def record(self) -> dict[str, Any]:
        return {
            "value": self.value,
            "error": self.error,
            "pulls": self.pulls.tolist(),
            "closed_variance": self.closed_variance,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(record["value"], np.array(record["pulls"]), record["closed_variance"])


def effective_lineages(lineages: NDArray[np.int64]) -> float:
    counts = np.bincount(lineages.ravel())
    return float(counts.sum() ** 2 / np.square(counts).sum())


def _bennett_terms(gaps: Floats, shift: float) -> Floats:
    terms: Floats = np.stack([expit(-gaps[0] - shift), expit(gaps[1] + shift)]) + 1e-300
    return terms


class Bennett:
    """Accumulates log Z_upper − log Z_lower of one link in constant memory.

    `gaps` is (2, …): H_upper − H_lower on the lower, then the upper rung's samples. The identity
    holds for any shift; the best one, which is the answer itself, is fitted to the first samples.
    """

    def __init__(self) -> None:
        self._shift: float | None = None
        self._sums, self._counts = np.zeros((2, 2, LINEAGES))

    def add(self, gaps: Floats, lineages: NDArray[np.int64]) -> None:
        gaps, lineages = gaps.reshape(2, -1), lineages.reshape(2, -1)
        if self._shift is None:
            self._shift = -float(gaps.mean())
            for _ in range(5):
                lower, upper = _bennett_terms(gaps, self._shift).mean(1)
                self._shift += float(np.log(lower) - np.log(upper))
        for side, terms in enumerate(_bennett_terms(gaps, self._shift)):
            self._sums[side] += np.bincount(lineages[side], terms, LINEAGES)
            self._counts[side] += np.bincount(lineages[side], minlength=LINEAGES)

    def estimate(self) -> Estimate:
        assert self._shift is not None
        totals, counts = self._sums.sum(1), self._counts.sum(1)
        lower, upper = self._sums / totals[:, None] - self._counts / counts[:, None]
        return Estimate(self._shift + float(np.log(totals[0]) - np.log(totals[1])), lower - upper)
