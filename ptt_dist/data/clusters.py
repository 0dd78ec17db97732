"""Clusters of the data, to see whether samples put the right mass on each."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.summary import principal_directions, project, sample_rows

_MOST_ROWS = 20_000
_RESTARTS = 10
_ITERATIONS = 40


@dataclass(frozen=True, eq=False)
class Clusters:
    """A partition of all possible rows by the nearest centre, largest cluster first."""

    alphabet: Alphabet
    directions: np.ndarray  # (units, components)
    origin: np.ndarray  # (components,) where the mean of the data projects
    centres: np.ndarray  # (clusters, components)

    @property
    def count(self) -> int:
        return len(self.centres)

    def project(self, rows: np.ndarray) -> np.ndarray:
        """The (n, components) principal components of rows."""
        return project(rows, self.alphabet, self.directions) - self.origin

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The (n,) cluster of each row."""
        if self.count == 1 or not len(rows):
            return np.zeros(len(rows), dtype=np.int64)
        return vq(self.project(rows), self.centres)[0].astype(np.int64)

    def shares(self, rows: np.ndarray) -> np.ndarray:
        """The (clusters,) fraction of the rows in each cluster."""
        return np.bincount(self.assign(rows), minlength=self.count) / len(rows)


def find_clusters(
    rows: np.ndarray, alphabet: Alphabet, seed: int = 0, count: int = 8, components: int = 8
) -> Clusters:
    """Run k-means in the first principal components. Data with few distinct rows give fewer."""
    rng = np.random.default_rng(seed)
    directions, _ = principal_directions(rows, alphabet, components, seed)
    points = project(sample_rows(rows, _MOST_ROWS, rng), alphabet, directions).astype(np.float64)
    origin = points.mean(axis=0)
    points -= origin
    # Rounded, because equal rows can project a few float32 steps apart.
    count = min(count, len(np.unique(points.round(3), axis=0))) if points.size else 1
    if count == 1:
        return Clusters(alphabet, directions, origin, np.zeros((1, len(origin))))

    fits = [_fit_centres(points, count, rng) for _ in range(_RESTARTS)]
    centres = min(fits, key=lambda fit: np.square(vq(points, fit)[1]).sum())
    sizes = np.bincount(vq(points, centres)[0], minlength=count)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return Clusters(alphabet, directions, origin, centres[order])


def share_error(clusters: Clusters, rows_a: np.ndarray, rows_b: np.ndarray) -> float:
    """The total variation, from 0 to 1, between the cluster shares of two sets of rows."""
    return float(np.abs(clusters.shares(rows_a) - clusters.shares(rows_b)).sum() / 2)


def _fit_centres(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # The caller drops it.
        return kmeans2(points, count, iter=_ITERATIONS, minit="++", seed=rng)[0]
