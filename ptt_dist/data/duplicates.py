"""Rows that occur more than once."""

from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.table import row_blocks


def first_copies(rows: NDArray[np.uint8]) -> NDArray[np.int64]:
    """For each row, the first that equals it. Digests spare a sorted copy of all the rows."""
    digests = b"".join(
        b"".join([blake2b(row, digest_size=16).digest() for row in rows[block]])
        for block in row_blocks(*rows.shape)
    )
    _, first, inverse = np.unique(np.frombuffer(digests, "S16"), True, True)
    return first[inverse]
