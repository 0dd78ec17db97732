"""How a data file is read, without training on it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptt_dist.analysis.reading import reading_from
from ptt_dist.data.alphabet import BY_NAME
from ptt_dist.data.read import load_table


@dataclass(frozen=True)
class Inspection:
    """What `train` would read with the same options."""

    format: str
    rows: int
    columns: int
    alphabet: str  # The letters, in the order of their states.
    alphabet_name: str  # protein, rna, dna, binary or custom.
    first_row: str
    first_name: str | None
    first_site: str | None
    people: int | None  # Where the rows are haplotypes of known people.
    notes: tuple[str, ...]  # What was dropped or changed.


def inspect(data: str | os.PathLike[str] | NDArray[np.generic], **options: Any) -> Inspection:
    """Read `data`, with any of the reading options of `train`, and describe the result."""
    table = load_table(data, options=reading_from(options))
    rows, columns = table.rows.shape
    names = {alphabet: name for name, alphabet in BY_NAME.items()}
    return Inspection(
        format=table.format,
        rows=rows,
        columns=columns,
        alphabet=table.alphabet.letters,
        alphabet_name=names.get(table.alphabet, "custom"),
        first_row=table.alphabet.decode(table.rows[0]),
        first_name=table.names[0] if table.names else None,
        first_site=table.site_names[0] if table.site_names else None,
        people=None if table.owners is None else len(np.unique(table.owners)),
        notes=table.notes,
    )
