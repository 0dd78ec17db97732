"""Arrays of states: in memory, in `.npy` and idx files, or from a container, a block at a time."""

import io
import math
import struct
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from ptt_dist.data import limits
from ptt_dist.data.alphabet import BINARY, Alphabet
from ptt_dist.data.formats.request import Request
from ptt_dist.data.stream import Stream
from ptt_dist.data.table import BLOCK_CELLS, Table, row_blocks
from ptt_dist.errors import InputError

_GREY_THRESHOLD = 128
_DOWN = 255  # -1 as a byte.


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: np.dtype
    by_columns: bool = False

    def fits(self, request: Request) -> bool:
        """Whether it could be a data set. Grey images may keep their two axes."""
        dimensions = (2, 3) if request.options.coding == "grey" else (2,)
        return self.dtype.kind in "biuf" and len(self.shape) in dimensions


def read_array(array: np.ndarray, request: Request) -> Table:
    """Check (rows, sites) states: 0 and 1, ±1, or indices into the alphabet if there is one."""
    name, layout = "the array", Layout(array.shape, array.dtype)
    _check_layout(name, layout, request)
    if np.ma.is_masked(array):
        raise InputError(f"{name} has masked values. Fill them in or drop their rows.")
    array = np.asarray(array)
    blocks = (array[block] for block in row_blocks(len(array), array[0].size))
    if array.dtype != np.uint8:
        return read_blocks(name, "array", layout, blocks, request)
    for _ in _checked(name, layout, blocks, request):
        pass
    return _table(name, "array", np.require(array, requirements=["C", "W"]), request)


def read_npy(stream: Stream, request: Request) -> Table:
    file = io.BufferedReader(stream)
    layout = npy_layout(stream.name, file)
    return read_blocks(stream.name, "npy", layout, _values(stream.name, file, layout), request)


def read_idx(stream: Stream, request: Request) -> Table:
    """MNIST's images: a magic number, three sizes, and grey levels."""
    file = io.BufferedReader(stream)
    _, *shape = struct.unpack(">4I", _exactly(stream.name, file, 16))
    layout = Layout(tuple(shape), np.dtype(np.uint8))
    grey = Request(request.options.model_copy(update={"coding": "grey"}), BINARY)
    return read_blocks(stream.name, "idx", layout, _values(stream.name, file, layout), grey)


def npy_layout(name: str, file: IO[bytes]) -> Layout:
    npy = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            old = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, by_columns, dtype = read(file)
    except Exception:  # NumPy lets the errors of Python's tokeniser and parser through.
        raise InputError(f"{name} has a damaged .npy header. Save or copy it again.") from None
    return Layout(shape, dtype, by_columns)


def read_blocks(
    name: str, form: str, layout: Layout, blocks: Iterable[np.ndarray], request: Request
) -> Table:
    """Gather the values of an array, so that one of float64 is never held whole."""
    _check_layout(name, layout, request)
    cells = bytearray()  # Grown as data arrive: a damaged header can promise gigabytes.
    for values in _checked(name, layout, blocks, request):
        cells += values.astype(np.int16).astype(np.uint8).data
    order = "F" if layout.by_columns else "C"
    rows = np.frombuffer(cells, np.uint8).reshape(layout.shape, order=order)  # type: ignore[call-overload]
    return _table(name, form, np.ascontiguousarray(rows), request)


def _values(name: str, file: IO[bytes], layout: Layout) -> Iterator[np.ndarray]:
    size = math.prod(layout.shape)
    for start in range(0, size, BLOCK_CELLS):
        wanted = min(BLOCK_CELLS, size - start) * layout.dtype.itemsize
        yield np.frombuffer(_exactly(name, file, wanted), layout.dtype)
    if file.read(1):  # Reaching the end also verifies the checksum of a compressed file.
        raise InputError(f"{name} goes on after its first array. Save one array per file.")


def _exactly(name: str, file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise InputError(f"{name} is truncated: it ends before its values do. Copy it again.")
    return data


def _coding(width: int, request: Request) -> str:
    """A run that was trained on packed bits may be given unpacked ones."""
    coding = request.options.coding
    return "states" if coding == "packed" and width == request.columns else coding


def _check_layout(name: str, layout: Layout, request: Request) -> None:
    if layout.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds values of type {layout.dtype}, not real numbers. "
            "Convert them to states, for example with .astype('uint8')."
        )
    if not layout.fits(request):
        raise InputError(
            f"{name} has shape {layout.shape}, but two dimensions are needed. "
            "Reshape it to (rows, columns), with one state per column."
        )
    if min(layout.shape) < 1:
        raise InputError(f"{name} is empty: its shape is {layout.shape}. Give at least one value.")
    width = math.prod(layout.shape[1:])
    limits.check_shape(
        name, layout.shape[0], width * (8 if _coding(width, request) == "packed" else 1)
    )


def _checked(
    name: str, layout: Layout, blocks: Iterable[np.ndarray], request: Request
) -> Iterator[np.ndarray]:
    """The blocks, flat, once their values are known to be valid."""
    alphabet, done = request.alphabet or BINARY, 0
    shape = layout.shape[0], math.prod(layout.shape[1:])
    are_bytes = _coding(shape[1], request) != "states"
    lowest = None
    for block in blocks:
        values = block.ravel()
        with np.errstate(invalid="ignore"):
            valid = (values >= 0) & (values <= (255 if are_bytes else alphabet.states - 1))
            if values.dtype.kind == "f":
                valid &= values == np.floor(values)
            if alphabet.is_binary and not are_bytes and values.dtype.kind in "if":
                # The first value that is not 1 tells spins from bits.
                if lowest is None and (values != 1).any():
                    lowest = values[(values != 1).argmax()]
                if lowest == -1:
                    valid = np.abs(values) == 1
        if not valid.all():
            at = int(valid.argmin())
            row, column = np.unravel_index(done + at, shape, "F" if layout.by_columns else "C")
            cause = _cause(values[at], alphabet, are_bytes)
            raise InputError(f"{name}, row {row + 1}, column {column + 1}: {values[at]} {cause}")
        done += len(values)
        yield values


def _cause(value: np.number, alphabet: Alphabet, are_bytes: bool) -> str:
    if not np.isfinite(value):
        return "is a missing value. Fill in such values or drop their rows."
    if are_bytes:
        return "is not a whole number from 0 to 255, as --coding says. Check that option."
    if not alphabet.is_binary:
        return (
            f"is not a {alphabet.name} state (a whole number from 0 to {alphabet.states - 1}). "
            f"Give each letter's index in {alphabet.letters}."
        )
    if value in (0, -1):
        return "mixes 0 and -1. Write the values as 0 and 1, or as -1 and 1, with none missing."
    if value < 0 or value != int(value):
        return "is not a state. Recode the values as 0 and 1."
    return (
        "is not 0 or 1. Give --alphabet if the values are indices of letters, --coding packed if "
        "each byte holds 8 bits (numpy.packbits), or --coding grey if they are grey levels."
    )


def _table(name: str, form: str, rows: np.ndarray, request: Request) -> Table:
    rows = rows.reshape(len(rows), -1) if rows.ndim > 2 else rows
    alphabet, coding, top = request.alphabet or BINARY, _coding(rows.shape[1], request), rows.max()
    notes: tuple[str, ...] = ()
    levels = None
    if coding == "packed":
        rows, alphabet = np.unpackbits(rows, axis=1), BINARY
        notes = ("each byte unpacked to 8 columns, highest bit first",)
    elif coding == "grey":
        alphabet = BINARY
        if top > 1:
            levels, rows = rows, (rows >= _GREY_THRESHOLD).view(np.uint8)
            notes = (f"grey levels of {_GREY_THRESHOLD} or more read as 1, the others as 0",)
    elif top == _DOWN:
        rows, notes = (rows == 1).view(np.uint8), ("-1 read as 0",)
    elif alphabet.states > 2 and top <= 1 and request.options.alphabet == "auto":
        # Valid as indices, but far more likely the wrong file than rows of one letter and gaps.
        raise InputError(
            f"{name} holds only 0 and 1, so it looks like binary data, but {alphabet.name} data "
            f"are expected. Give each letter's index in {alphabet.letters}, or aligned FASTA."
        )
    return Table(rows, alphabet, name, notes, grey_levels=levels, format=form)
