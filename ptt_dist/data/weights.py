"""The user's own row weights: an array, an .npy or HDF5 file, or text with a number per row."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ptt_dist.data.formats.containers import HDF5, hdf5_weights
from ptt_dist.data.stream import Stream, open_stream, quote
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError

LARGEST = 1e100  # So that no sum overflows.
_NPY = b"\x93NUMPY"
_NUMBER = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|nan)", re.I)
_MISSING = {"na", "n/a", "#n/a", "null", "none", "?", "-", "."}
_TITLE_LINES = 5
_FORM = "Give one line per row, with its weight alone or with its name and its weight."

Weights = NDArray[np.float64]


def load_weights(source: str | Sequence[float], table: Table) -> Weights:
    """One weight per row of `table`, in its order."""
    if not isinstance(source, str):
        return _checked(np.array(source, np.float64), table, "The array of weights")
    if not os.path.lexists(source):
        raise InputError(f"--weights {source}: there is no such file. Give auto, none or a file.")
    with open_stream(source) as stream:
        if stream.head.startswith(_NPY):
            return _checked(_vector(source, _read_npy(stream, table)), table, source)
        if HDF5.match(stream.head):
            return _checked(_vector(source, hdf5_weights(stream)), table, source)
        return _read_text(stream, table)


def _wrong_count(name: str, count: str, table: Table) -> InputError:
    return InputError(
        f"{name} has {count} weights, but {table.source} has {len(table.rows):,} rows as it is "
        "read. Give exactly one weight per row, held-out rows included."
    )


def _checked(values: Weights, table: Table, name: str, lines: Sequence[int] = ()) -> Weights:
    for bad in np.flatnonzero(~((values >= 0) & (values <= LARGEST)))[:1]:
        place = f"line {lines[bad]}" if lines else f"row {bad + 1}"
        raise InputError(
            f"{name}, {place}: the weight {values[bad]} is refused. Give a number from 0 to "
            f"{LARGEST:g}; 0 leaves the row out."
        )
    if len(values) != len(table.rows):
        raise _wrong_count(name, f"{len(values):,}", table)
    return values + 0.0  # -0.0 would have another fingerprint.


def _read_npy(stream: Stream, table: Table) -> np.ndarray:
    content = io.BufferedReader(stream).read(16 * len(table.rows) + (1 << 20))
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # NumPy's parser of headers raises many kinds.
        raise InputError(
            f"{stream.name} is damaged, or is no array of {len(table.rows):,} numbers ({error}). "
            "Save one weight per row with numpy.save."
        ) from None


def _vector(name: str, values: np.ndarray) -> Weights:
    if values.dtype.kind not in "biuf" or values.squeeze().ndim > 1:
        raise InputError(
            f"{name} holds {values.dtype} of shape {values.shape}. "
            "Save a vector with one number per row."
        )
    return values.astype(np.float64).ravel()


def _records(stream: Stream) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields, without blank lines, comments and empty last fields."""
    lines = chain.from_iterable(block.splitlines() for block in stream.line_blocks())
    for number, padded in enumerate(lines, start=1):
        line = padded.decode(errors="replace").strip().rstrip(",;")
        if not line or (line.startswith("#") and not line.startswith("#N/A")):
            continue
        separator = next(filter(line.__contains__, "\t;,"), " ")
        if separator != "\t" and re.fullmatch(r'[^\s"]*[^\s",;] +[^\s,;]+', line):
            separator = " "  # The comma or the semicolon is part of a name.
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            fields = line.split(separator)
        yield number, [field.strip() for field in fields]


def _read_text(stream: Stream, table: Table) -> Weights:
    records: list[tuple[int, list[str]]] = []
    titles, count = 0, len(table.rows)
    for number, fields in _records(stream):
        # pandas heads a nameless series with ",0".
        is_title = not (fields[0] and _NUMBER.fullmatch(fields[-1]))
        is_title &= fields[-1].lower() not in _MISSING
        if is_title and not records and (titles := titles + 1) <= _TITLE_LINES:
            continue
        records.append((number, fields))
        if len(records) > 2 * count + 100:
            raise _wrong_count(stream.name, f"over {len(records) - 1:,}", table)
    if len(records) == 1 and count > 1 and _NUMBER.fullmatch(records[0][1][0]):
        records = [(records[0][0], [field]) for field in records[0][1]]  # All on one line.
    for number, fields in records:
        place = f"{stream.name}, line {number}"
        if len(fields) > 2 or len(fields) != len(records[0][1]):
            raise InputError(f"{place}: {len(fields)} field(s). {_FORM} Use one form throughout.")
        if not _NUMBER.fullmatch(fields[-1]):
            raise InputError(f"{place}: {quote(fields[-1].encode())} is not a number. {_FORM}")
    lines = [number for number, _ in records]
    values = np.array([float(fields[-1].replace(",", ".")) for _, fields in records])
    values = _checked(values, table, stream.name, lines)
    if len(records[0][1]) == 1:
        return values
    return values[_order([fields[0] for _, fields in records], lines, table, stream.name)]


def _order(labels: list[str], lines: list[int], table: Table, source: str) -> list[int]:
    """For each row of the table, the place of its name among the `labels`."""
    given = [(label.removeprefix(">").split() or [""])[0] for label in labels]
    places = range(len(given))
    names = [table.names[row] for row in places] if table.names else []
    if names in (given, labels):
        return list(places)
    known = set(names)
    given = [label if label in known else word for label, word in zip(labels, given, strict=True)]
    numbered = any(given == [str(row + start) for row in places] for start in (0, 1))
    if numbered and set(given) != known:
        return list(places)
    place_of: dict[str, int] = {}
    for place, name in enumerate(given):
        where = f"{source}, line {lines[place]}: {quote(name.encode())}"
        if name not in known:
            raise InputError(
                f"{where} names no row of {table.source}. Correct it, or give the weights alone, "
                "in the order of the rows and with decimal points."
            )
        if place_of.setdefault(name, place) != place:
            raise InputError(
                f"{where} is also on line {lines[place_of[name]]}. Give each row once; if rows "
                "share a name, list all the weights in the order of the rows."
            )
    return [place_of[name] for name in names]
