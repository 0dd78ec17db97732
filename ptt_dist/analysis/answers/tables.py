"""The answers as files: what is refused beforehand, and the columns of each table."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.names import Names
from ptt_dist.data.table import row_blocks
from ptt_dist.errors import InputError
from ptt_dist.storage.files import require_writable
from ptt_dist.storage.outputs import write_table

PathLike = str | os.PathLike[str]
_FIGURES = (".png", ".pdf")


def require_free(
    out: PathLike | None, figure: PathLike | None, force: bool, source: object = None
) -> None:
    """Not even `force` replaces the `source` of the answers."""
    if out is not None and isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError):
            if Path(out).samefile(source):
                raise InputError(f"--out {out} is the file to be read. Choose another name.")
    if out is not None and Path(out).suffix.lower() in (*_FIGURES, ".xlsx", ".xls", ".npy"):
        raise InputError(f"--out {out} is for a table of text. End its name in .tsv or .csv.")
    if figure is not None and Path(figure).suffix.lower() not in _FIGURES:
        raise InputError(f"--figure {figure} is refused. End its name in .png or .pdf.")
    for path in (out, figure):
        if path is not None:
            require_writable(Path(path), force)


def write_by_row(
    out: PathLike,
    headings: list[str],
    names: Names | None,
    blocks: Iterable[NDArray[np.floating]],
    force: bool,
) -> None:
    """Blocks of (rows, headings). A row without a name gets its number, from 1."""
    values = (row.tolist() for block in blocks for row in block)
    lines = ([(names[n] if names else "") or n + 1, *row] for n, row in enumerate(values))
    write_table(Path(out), ["name", *headings], lines, force)


def _lines(table: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    return (line for block in row_blocks(len(table), 8) for line in table[block].tolist())


def write_records(out: PathLike, table: NDArray[Any], force: bool) -> None:
    write_table(Path(out), table.dtype.names or (), _lines(table), force)


def write_pairs(out: PathLike, pairs: NDArray[Any], sites: Names | None, force: bool) -> None:
    if sites is None:
        write_records(out, pairs, force)
        return
    names = list(sites)
    lines = ((i, j, score, names[i - 1], names[j - 1]) for i, j, score in _lines(pairs))
    write_table(Path(out), ("i", "j", "score", "site_i", "site_j"), lines, force)
