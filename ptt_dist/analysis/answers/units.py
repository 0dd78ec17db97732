"""The hidden units: how rows drive them, and their weights in a gauge that can be read."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.summary import project
from ptt_dist.data.table import row_blocks
from ptt_dist.data.weighted import WeightedRows
from ptt_dist.model.rbm import Rbm

MOMENT_ROWS = 100_000


def unit_name(unit: int) -> str:
    return f"h{unit + 1}"


def activity_blocks(
    model: Rbm, alphabet: Alphabet, rows: NDArray[np.uint8], inputs: bool = False
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """P(h = 1 | row) of each unit, or the `inputs` b + v·W that are its log-odds."""
    weights, _, bias = (part.numpy() for part in model.shape.split(model.values))
    for block in row_blocks(len(rows), max(rows.shape[1], len(bias))):
        fields = project(rows[block], alphabet, weights) + bias
        yield block, fields if inputs else expit(fields)


def unit_moments(
    model: Rbm, alphabet: Alphabet, data: WeightedRows
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each unit's mean, and its variance given the row, both averaged over the weighted rows."""
    data = data.at_most(MOMENT_ROWS)
    means, variances = np.zeros((2, model.shape.hidden))
    for block, fields in activity_blocks(model, alphabet, data.rows, inputs=True):
        shares = np.ones(len(fields)) if data.weights is None else data.weights[block]
        active = expit(fields.astype(np.float64))
        means += shares @ active
        variances += shares @ (active * (1 - active))
    return means / data.total, variances / data.total


def zero_sum_weights(model: Rbm) -> NDArray[np.float32]:
    """(sites, letters, hidden), less what a site's letters share. A binary site has one letter."""
    weights = model.weights.numpy()
    return weights[:, None] if model.shape.is_binary else weights - weights.mean(1, keepdims=True)


def effective_sites(weights: NDArray[np.float32]) -> NDArray[np.float64]:
    """Of each unit: the participation ratio of its sites' squared weights. It is n for n equal."""
    squares = np.square(weights, dtype=np.float64).sum(1)
    return np.square(squares.sum(0)) / np.square(squares).sum(0).clip(min=1e-300)
