"""Held-out rows."""

import numpy as np

from ptt_dist.errors import InputError


def holdout_split(count: int, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Split `count` rows at random into sorted training and test indices.

    Row 0, usually the query of an alignment, is always trained on. Any positive fraction holds
    out at least one row, if there is a second.
    """
    if not 0 <= fraction < 1:  # Negated so that NaN is refused too.
        raise InputError(
            f"Cannot hold out a fraction {fraction} of the rows. Give at least 0 and less than 1."
        )
    if count < 1:
        raise InputError("There are no rows to split. Give data with at least one row.")
    size = min(max(round(count * fraction), 1), count - 1) if fraction else 0
    held_out = np.zeros(count, dtype=bool)
    held_out[1 + np.random.default_rng(seed).choice(count - 1, size, replace=False)] = True
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
