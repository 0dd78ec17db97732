"""Arrays of states, in memory or in `.npy` files."""

import io
import warnings
from typing import BinaryIO

import numpy as np

from ptt_dist.data.alphabet import BINARY, Alphabet
from ptt_dist.data.formats.request import Request
from ptt_dist.data.stream import Stream
from ptt_dist.data.table import BLOCK_CELLS, Table, row_blocks
from ptt_dist.errors import InputError


def read_array(array: np.ndarray, alphabet: Alphabet | None) -> Table:
    """Check (rows, sites) states: 0 and 1, or indices into `alphabet` if there is one."""
    name, alphabet = "the array", alphabet or BINARY
    _check_layout(name, array.shape, array.dtype)
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked values. Fill them in or drop their rows.")
    array = np.asarray(array)
    for block in row_blocks(*array.shape):
        first = block.start * array.shape[1]
        _check_states(name, array[block].ravel(), alphabet, first, array.shape, False)
    return _table(name, np.require(array, np.uint8, ["C", "W"]), alphabet)


def read_npy(stream: Stream, request: Request) -> Table:
    """Like `read_array`, a block at a time, so that a float64 file is never held whole."""
    name, alphabet, file = stream.name, request.alphabet or BINARY, io.BufferedReader(stream)
    shape, by_columns, dtype = _read_header(name, file)
    _check_layout(name, shape, dtype)
    size = shape[0] * shape[1]
    cells = bytearray()  # Grown as data arrive: a damaged header can promise terabytes.
    while len(cells) < size:
        wanted = min(BLOCK_CELLS, size - len(cells)) * dtype.itemsize
        data = file.read(wanted)
        if len(data) < wanted:
            raise InputError(
                f"{name} is truncated: it ends before its {shape[0]:,} × {shape[1]:,} values do. "
                "Save or copy it again."
            )
        values = np.frombuffer(data, dtype)
        _check_states(name, values, alphabet, len(cells), shape, by_columns)
        cells += values.astype(np.uint8).data
    if file.read(1):  # Reaching the end also makes gzip verify its checksum.
        raise InputError(f"{name} goes on after its first array. Save one array per file.")
    rows = np.frombuffer(cells, np.uint8).reshape(shape, order="F" if by_columns else "C")
    return _table(name, np.ascontiguousarray(rows), alphabet)


def _read_header(name: str, file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            if npy.read_magic(file) == (1, 0):
                return npy.read_array_header_1_0(file)
            return npy.read_array_header_2_0(file)
    except Exception:  # NumPy lets the errors of Python's tokeniser and parser through.
        raise InputError(f"{name} has a damaged .npy header. Save or copy it again.") from None


def _check_layout(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds values of type {dtype}, not real numbers. "
            "Convert them to states, for example with .astype('uint8')."
        )
    if len(shape) != 2:
        raise InputError(
            f"{name} has shape {shape}, but two dimensions are needed. "
            "Reshape it to (rows, columns), with one state per column."
        )
    if min(shape) < 1:
        raise InputError(f"{name} is empty: its shape is {shape}. Give at least one value.")


def _check_states(
    name: str,
    values: np.ndarray,
    alphabet: Alphabet,
    first: int,
    shape: tuple[int, ...],
    by_columns: bool,
) -> None:
    """Check a flat run of values that starts `first` cells into an array of `shape`."""
    with np.errstate(invalid="ignore"):
        valid = (values >= 0) & (values < alphabet.states)
        if values.dtype.kind == "f":
            valid &= values == np.floor(values)
    if valid.all():
        return
    at = int(valid.argmin())
    row, column = divmod(first + at, shape[0])[::-1] if by_columns else divmod(first + at, shape[1])
    if not np.isfinite(values[at]):
        remedy = "Fill in missing values or drop their rows."
    elif alphabet.is_binary:
        remedy = "Recode the values as 0 and 1; for sequences, use aligned FASTA."
    else:
        remedy = f"Give each letter's index in {alphabet.letters}."
    raise InputError(
        f"{name}, row {row + 1}, column {column + 1}: {values[at]} is not a {alphabet.name} state "
        f"(a whole number from 0 to {alphabet.states - 1}). {remedy}"
    )


def _table(name: str, rows: np.ndarray, alphabet: Alphabet) -> Table:
    # Valid as indices, but far more likely the wrong file than rows of one letter and gaps.
    if alphabet.states > 2 and rows.max() <= 1:
        raise InputError(
            f"{name} holds only 0 and 1, so it looks like binary data, but {alphabet.name} data "
            f"are expected. Give each letter's index in {alphabet.letters}, or aligned FASTA."
        )
    return Table(rows, alphabet, name)
