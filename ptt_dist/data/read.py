"""The one way in: from a file, an array or a built-in name to a table."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.builtin import PREFIX, builtin_family
from ptt_dist.data.formats.arrays import read_array
from ptt_dist.data.formats.containers import read_hdf5, read_npz, read_zarr
from ptt_dist.data.formats.recognition import choose_reader
from ptt_dist.data.formats.request import Request
from ptt_dist.data.names import Names
from ptt_dist.data.options import ReadOptions
from ptt_dist.data.stream import open_stream
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError


def load_table(
    source: str | os.PathLike | np.ndarray,
    alphabet: Alphabet | None = None,
    columns: int | None = None,
    options: ReadOptions | None = None,
    site_names: Names | None = None,
    *,
    trained_on: bool = False,
) -> Table:
    """Read a data set, or raise InputError with the place, the cause and the remedy.

    `alphabet`, `columns` and `site_names` are those of a run that the data must match. No row is
    then dropped, and no site unless the names say which ones the run has; but what an outside
    model was `trained_on` is read as `train` would. A writable, C-contiguous uint8 array is used
    as it is, without a copy.
    """
    options = options or ReadOptions()
    alphabet = alphabet or options.named_alphabet
    for_run = columns is not None and not trained_on
    try:
        table = _read(source, Request(options, alphabet, columns, site_names, for_run))
    except MemoryError:
        name = "The array" if isinstance(source, np.ndarray) else source
        raise InputError(
            f"{name} does not fit in memory, at one byte per cell. Use fewer rows or columns."
        ) from None
    if alphabet is not None and table.alphabet != alphabet:
        raise InputError(
            f"{table.source} holds {table.alphabet.name} data, but {alphabet.name} data are "
            "expected. "
            + ("Check --alphabet." if columns is None else "Give data like the training data.")
        )
    if columns is not None and table.rows.shape[1] != columns:
        align = (
            " Align sequences to the family, with inserted residues in lower case, as "
            "`hmmalign --outformat A2M` does."
        )
        raise InputError(
            f"{table.source} has {table.rows.shape[1]} columns, but {columns} are expected. "
            "Give data with the same columns as the training data."
            + align
            * (for_run and table.positions is not None)
        )
    return table.head(options.first_rows) if options.first_rows and not for_run else table


def _read(source: str | os.PathLike | np.ndarray, request: Request) -> Table:
    if isinstance(source, np.ndarray):
        return read_array(source, request)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read data from a {type(source).__name__}. Give a path or a NumPy array."
        )
    name = os.fsdecode(source)
    if name.startswith(PREFIX):
        return builtin_family(name).table
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not a file name. Name a data file, or builtin:family.")
    # os.path answers False where pathlib raises, as for a name that is too long.
    path, _, array = name.rpartition(":")
    if array and not os.path.exists(name) and os.path.exists(path):  # noqa: PTH110
        name, request = path, replace(request, own_array=array)
    if os.path.isdir(name):  # noqa: PTH112
        return read_zarr(name, Path(name), request)
    with open_stream(name) as stream:
        reader = choose_reader(stream)
        if request.own_array and reader not in (read_npz, read_hdf5):
            raise InputError(f"{name} holds no named arrays. Leave out ':{array}'.")
        return reader(stream, request)
