"""Tables of 0 and 1 as text, one row per line."""

import re
from itertools import chain

import numpy as np

from ptt_dist.data.alphabet import BINARY
from ptt_dist.data.formats.request import Request
from ptt_dist.data.stream import Stream, quote
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError

# Also "1", 1.0 and numpy.savetxt's 1.000000000000000000e+00, but not 01, which may be two values.
_BIT = re.compile(rb'\s*("?)([01])(?:\.0*)?(?:[eE][+-]?0+)?\1\s*')
_MISSING = {b"", b".", b"?", b"-", b"na", b"n/a", b"#n/a", b"nan", b"null", b"none"}
_TO_STATES = bytes.maketrans(b"01", b"\0\1")


def read_text(stream: Stream, request: Request) -> Table:
    """Read 0/1 text. The first row sets the separator and the number of columns."""
    cells = bytearray()
    separator, columns, first, comments = b"", 0, 0, 0
    lines = chain.from_iterable(block.splitlines() for block in stream.line_blocks())
    for number, padded in enumerate(lines, start=1):
        line = padded.strip()
        if not line:
            continue
        if line[:2] in (b"#", b"# ", b"##"):  # Not "#N/A", which starts a row with a fault.
            comments += 1
            continue
        if not first:
            first, separator = number, _find_separator(line)
        bits = _plain_bits(line, separator) or _spelled_bits(
            line, separator, f"{stream.name}, line {number}", number == first
        )
        columns = columns or len(bits)
        if len(bits) != columns:
            raise InputError(
                f"{stream.name}, line {number}: {len(bits)} values, but line {first} has "
                f"{columns}. Every row needs the same columns; mend or remove the odd line."
            )
        cells += bits.translate(_TO_STATES)
    if not cells:
        raise InputError(f"{stream.name} is empty: it holds no rows. Check how it was written.")
    notes = (f"comment lines skipped: {comments:,}",) if comments else ()
    return Table(np.frombuffer(cells, np.uint8).reshape(-1, columns), BINARY, stream.name, notes)


def _find_separator(line: bytes) -> bytes:
    """A space stands for any run of white space, and b"" for digits written side by side."""
    for separator in (b";", b",", b" ", b"\t"):
        if separator in line:
            return separator
    return b" " if _BIT.fullmatch(line) else b""


def _plain_bits(line: bytes, separator: bytes) -> bytes | None:
    """The fast path, for single digits between single separators."""
    bits = line[::2] if separator else line
    regular = not separator or line[1::2] == separator * (len(bits) - 1)
    return bits if regular and not bits.translate(None, b"01") else None


def _spelled_bits(line: bytes, separator: bytes, place: str, is_first: bool) -> bytes:
    if separator:
        fields = line.split() if separator == b" " else line.split(separator)
    else:
        fields = [character.encode() for character in line.decode()]
    matches = {field: _BIT.fullmatch(field) for field in set(fields)}
    digits = {field: match[2] for field, match in matches.items() if match}
    if len(digits) == len(matches):
        return b"".join(map(digits.__getitem__, fields))
    column = next(i for i, field in enumerate(fields) if field not in digits)
    field = fields[column].strip()
    if field.lower() in _MISSING and (separator or not is_first):
        remedy = "Missing values cannot be read: fill it in, or drop its row or column."
    elif re.fullmatch(rb"-1(\.0*)?(e\+0+)?", field):
        remedy = "If the values are spins, write -1 as 0."
    elif is_first:
        remedy = (
            "Remove any title, header or column of names, and write the values as 0 and 1. "
            "Sequences must be aligned FASTA, with a '>' line before each."
        )
    else:
        remedy = "Correct it, and separate the values as in the first row."
    raise InputError(f"{place}, column {column + 1}: {quote(field)} is not 0 or 1. {remedy}")
