"""First and second moments of the data, in bounded time and memory.

A "unit" is a site of binary data. Otherwise it is a one-hot state, numbered site * states + state.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.table import row_blocks

# Cells in the sample behind the principal directions. Binary data get more because their dense
# products are about ten times as fast per cell.
_BINARY_CELLS = 20_000_000
_ONE_HOT_CELLS = 3_000_000
_FEWEST_ROWS = 500
_MOST_ROWS = 20_000

_SPARE_DIRECTIONS = 31  # The last wanted direction converges at the rate of its gap to the spares.
_BINARY_ITERATIONS = 12  # Genomes have a flat spectrum, which converges slowly.
_ONE_HOT_ITERATIONS = 6
_NOISE_PER_SITE = 1e-9  # Variances under this are float32 rounding, not data.
_LANDMARK_POOL = 4096


def unit_count(sites: int, alphabet: Alphabet) -> int:
    return sites if alphabet.is_binary else sites * alphabet.states


def one_hot(rows: np.ndarray, alphabet: Alphabet) -> sparse.csr_array:
    """Encode (n, sites) states as sparse float32 (n, units)."""
    if alphabet.is_binary:
        return sparse.csr_array(rows, dtype=np.float32)
    count, sites = rows.shape
    units = unit_count(sites, alphabet)
    index = np.int32 if max(rows.size, units) < 2**31 else np.int64
    columns = (rows + np.arange(0, units, alphabet.states, dtype=index)).ravel()
    starts = np.arange(count + 1, dtype=index) * sites
    return sparse.csr_array((np.ones(rows.size, np.float32), columns, starts), (count, units))


def site_frequencies(
    rows: np.ndarray, alphabet: Alphabet, weights: np.ndarray | None = None
) -> np.ndarray:
    """The float64 (units,) mean of each unit, without pseudocounts."""
    count, sites = rows.shape
    totals = np.zeros(unit_count(sites, alphabet))
    offsets = np.arange(sites) * alphabet.states
    for block in row_blocks(count, sites):
        if not alphabet.is_binary:
            cells = None if weights is None else np.repeat(weights[block], sites)
            totals += np.bincount((rows[block] + offsets).ravel(), cells, totals.size)
        elif weights is None:
            totals += rows[block].sum(0, np.int64)
        else:
            totals += (rows[block] * weights[block, None]).sum(0)
    return totals / (count if weights is None else weights.sum())


def sample_rows(rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """All the rows, or `limit` of them at random if there are more."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(rng.choice(len(rows), limit, replace=False))]


def project(rows: np.ndarray, alphabet: Alphabet, directions: np.ndarray) -> np.ndarray:
    """The float32 (n, k) coordinates of rows along (units, k) directions, not centred."""
    points = np.empty((len(rows), directions.shape[1]), dtype=np.float32)
    for block in row_blocks(*rows.shape):
        points[block] = _encode(rows[block], alphabet) @ directions
    return points


@threadpool_limits.wrap(1)  # Launchers set BLAS's threads, which would change the last bits.
def principal_directions(
    rows: np.ndarray, alphabet: Alphabet, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The top eigenvectors of the covariance of the units, from a bounded sample of rows.

    Returns orthonormal float32 (units, k) directions and their descending float64 (k,) variances.
    k is `count` or the rank of the sample, whichever is less: 0 for constant data.
    """
    rng = np.random.default_rng(seed)
    sites = rows.shape[1]
    cells = _BINARY_CELLS if alphabet.is_binary else _ONE_HOT_CELLS
    sample = sample_rows(rows, min(max(cells // sites, _FEWEST_ROWS), _MOST_ROWS), rng)
    encoded = _encode(sample, alphabet)

    # Subspace iteration on the side of the rows, whose number is bounded. Centring the data
    # would make them dense; centring the basis is equivalent.
    width = min(count + _SPARE_DIRECTIONS, *encoded.shape)
    basis = rng.standard_normal((len(sample), width), dtype=np.float32)
    for _ in range(_BINARY_ITERATIONS if alphabet.is_binary else _ONE_HOT_ITERATIONS):
        image = encoded @ (encoded.T @ _centred(basis))
        basis = linalg.qr(_centred(image), mode="economic", check_finite=False)[0]

    loadings = (encoded.T @ _centred(basis)).astype(np.float64)  # (units, width)
    squares, rotation = linalg.eigh(loadings.T @ loadings)
    top = np.flatnonzero(squares / len(sample) > _NOISE_PER_SITE * sites)[::-1][:count]
    directions = (loadings @ (rotation[:, top] / np.sqrt(squares[top]))).astype(np.float32)
    # LAPACK builds disagree on signs.
    directions *= np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(len(top))])
    return directions, squares[top] / len(sample)


def _encode(rows: np.ndarray, alphabet: Alphabet) -> Any:
    """The (n, units) matrix, dense or sparse, whichever multiplies faster."""
    return rows.astype(np.float32) if alphabet.is_binary else one_hot(rows, alphabet)


def _centred(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix - matrix.mean(axis=0, dtype=np.float64), dtype=np.float32)


def landmark_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows, each as far as can be from those before, so every cluster gets one."""
    pool = sample_rows(rows, _LANDMARK_POOL, np.random.default_rng(0))
    picked, distances = [0], np.full(len(pool), pool.shape[1])
    while len(picked) < count:
        distances = np.minimum(distances, (pool != pool[picked[-1]]).sum(1))
        if not distances.any():
            break
        picked.append(int(distances.argmax()))
    return pool[picked]
