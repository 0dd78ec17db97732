"""Rows of states in memory: what every reader returns."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.names import Names

BLOCK_CELLS = 1 << 19  # Temporaries of 8 bytes per cell then stay within a few megabytes.


@dataclass(frozen=True, eq=False)
class Table:
    """A data set. `notes` says in words what reading it changed."""

    rows: np.ndarray  # (rows, sites) uint8, C-contiguous
    alphabet: Alphabet
    source: str
    notes: tuple[str, ...] = ()
    names: Names | None = None  # Of the rows, where the format has them.
    site_names: Names | None = None
    owners: np.ndarray | None = None  # (rows,) int64, equal for the haplotypes of one person.
    # (sites,) int64: the place, from 1, of each column along the first row as it was written,
    # inserted residues counted and gaps not; 0 at its gaps. None if the data are no alignment.
    positions: np.ndarray | None = None
    grey_levels: np.ndarray | None = None  # Like `rows`, where those were cut from images.
    offers_weights: bool = False  # The source also serves as its own file of weights.
    format: str = "built-in"  # What the source was recognised as.

    def __post_init__(self) -> None:
        if self.rows.dtype != np.uint8 or self.rows.ndim != 2 or not self.rows.flags.c_contiguous:
            raise ValueError("A table needs C-contiguous (rows, sites) uint8; use load_table.")

    def head(self, count: int) -> "Table":
        """The first `count` rows."""
        if count >= len(self.rows):
            return self
        return replace(
            self,
            rows=self.rows[:count],
            notes=(*self.notes, f"only the first {count:,} of {len(self.rows):,} rows kept"),
            names=None if self.names is None else self.names.take(np.arange(count)),
            owners=None if self.owners is None else self.owners[:count],
            grey_levels=None if self.grey_levels is None else self.grey_levels[:count],
        )


def row_blocks(count: int, sites: int) -> Iterator[slice]:
    """Cut `count` rows into runs of about BLOCK_CELLS cells."""
    step = max(1, BLOCK_CELLS // max(1, sites))
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))


def fingerprint(rows: np.ndarray) -> str:
    """SHA-256, in hexadecimal, of the shape and the states, whatever their memory layout."""
    digest = hashlib.sha256(np.array(rows.shape, dtype="<u8").tobytes())
    for block in row_blocks(*rows.shape):
        digest.update(np.ascontiguousarray(rows[block], dtype=np.uint8).data)
    return digest.hexdigest()
