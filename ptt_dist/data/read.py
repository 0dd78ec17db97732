"""The one way in: from a file, an array or a built-in name to a table."""

import os

import numpy as np

from ptt_dist.data.alphabet import BY_NAME, Alphabet
from ptt_dist.data.builtin import PREFIX, builtin_family
from ptt_dist.data.formats.arrays import read_array
from ptt_dist.data.formats.recognition import choose_reader
from ptt_dist.data.formats.request import Request
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.stream import open_stream
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError


def load_table(
    source: str | os.PathLike | np.ndarray,
    alphabet: Alphabet | None = None,
    columns: int | None = None,
    options: ReadOptions | None = None,
) -> Table:
    """Read a data set, or raise InputError with the place, the cause and the remedy.

    `alphabet` and `columns` are those of a run that the data must match. A writable, C-contiguous
    uint8 array is used as it is, without a copy.
    """
    options = options or ReadOptions()
    if alphabet is None and options.alphabet != "auto":
        alphabet = BY_NAME.get(options.alphabet) or Alphabet(options.alphabet)
    try:
        table = _read(source, Request(options, alphabet, columns))
    except MemoryError:
        name = "The array" if isinstance(source, np.ndarray) else source
        raise InputError(
            f"{name} does not fit in memory, at one byte per cell. Use fewer rows or columns."
        ) from None
    if alphabet is not None and table.alphabet != alphabet:
        raise InputError(
            f"{table.source} holds {table.alphabet.name} data, but {alphabet.name} data are "
            "expected. Give data of the same kind as the training data."
        )
    if columns is not None and table.rows.shape[1] != columns:
        raise InputError(
            f"{table.source} has {table.rows.shape[1]} columns, but {columns} are expected. "
            "Give data with the same columns as the training data."
        )
    return table


def _read(source: str | os.PathLike | np.ndarray, request: Request) -> Table:
    if isinstance(source, np.ndarray):
        return read_array(source, request.alphabet)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read data from a {type(source).__name__}. Give a path or a NumPy array."
        )
    name = os.fsdecode(source)
    if name.startswith(PREFIX):
        return builtin_family(name).table
    with open_stream(name) as stream:
        return choose_reader(stream)(stream, request)
