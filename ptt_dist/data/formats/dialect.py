"""How a table of 0 and 1 is written: its separator, titles, header and columns of names."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ptt_dist.data import limits
from ptt_dist.data.formats.request import Request

SPINS, MISSING = 2, 3  # What -1 and a missing value are read as, beside 0 and 1.
ANY_SPACE, SIDE_BY_SIDE = b" ", b""

# Also 1.0, 1,0 and numpy.savetxt's 1.000000000000000000e+00, but not 01, which may be two values.
_NUMBER = re.compile(rb"([+-]?)([01])(?:[.,]0*)?(?:e[+-]?0+)?")
_NUMERIC = re.compile(rb"[+-]?[\d.,]*\d[\d.,]*(?:[eE][+-]?\d+)?")
_WORDS = {b"false": 0, b"true": 1} | dict.fromkeys(
    (b"", b".", b"?", b"-", b"na", b"n/a", b"#n/a", b"<na>", b"nan", b"null", b"none"), MISSING
)
_ID_HEADING = re.compile(
    rb"(?i)|[fi]?id|index|row|name|unnamed: 0|(sample|individual|haplotype)([ _.]?(id|name))?"
)
_SEPARATORS = (SIDE_BY_SIDE, b";", b"\t", b",", b"|", ANY_SPACE)  # The first wins a tie.
_JUDGED_BYTES = 1 << 10  # Of each line, to find the separator.
_MOST_ID_COLUMNS = 16


class Values(dict[bytes, int | None]):
    """What each field stands for; None if it is no value."""

    def __missing__(self, field: bytes) -> int | None:
        word = field.strip().lower()
        value = _WORDS.get(word)
        if number := _NUMBER.fullmatch(word):
            value = SPINS if number.groups() == (b"-", b"1") else int(number[2])
        if value is not None and len(self) < 100:
            self[field] = value
        return value

    def is_number(self, field: bytes) -> bool:
        return self[field] not in (None, MISSING)


@dataclass(frozen=True)
class Dialect:
    separator: bytes
    start: int  # Lines before the first row.
    width: int  # Fields in a row, names included.
    id_columns: int
    name_column: int | None
    header: list[bytes] | None  # As written, so perhaps without headings for the names.


def split(line: bytes, separator: bytes) -> list[bytes]:
    """The fields; only one more than the limit on columns, however many the line has."""
    most = limits.MAX_COLUMNS + _MOST_ID_COLUMNS
    if separator == SIDE_BY_SIDE:
        return [symbol.encode() for symbol in line.strip().decode(errors="replace")[:most]]
    if (b'"' in line or b"'" in line) and line.count(separator) < most:
        text = line.strip().replace(b"\t", b" ") if separator == ANY_SPACE else line
        rows = csv.reader(
            [text.decode(errors="replace")],
            delimiter=separator.decode(),
            quotechar='"' if b'"' in line or not line.startswith(b"'") else "'",
            skipinitialspace=True,
        )
        try:
            return [field.encode() for field in next(rows)]
        except csv.Error:  # A field of absurd length, which the caller will refuse.
            pass
    return line.split(None if separator == ANY_SPACE else separator, most)


def trimmed(fields: list[bytes], width: int = 0) -> list[bytes]:
    """Without the empty fields past `width`, with which spreadsheets pad their rows."""
    end = len(fields)
    while end > width and not fields[end - 1].strip():
        end -= 1
    return fields[:end]


def find_dialect(lines: Sequence[bytes], request: Request) -> Dialect:
    """Judge from the first lines. What is neither a title nor a header is left to be refused."""
    values = Values()
    separator = max(_SEPARATORS, key=lambda s: sum(_separates(s, line, values) for line in lines))
    if not any(_separates(separator, line, values) for line in lines):
        separator = max(_SEPARATORS[1:], key=lines[-1].count)
    untrimmed = [split(line, separator) for line in lines]
    rows = [trimmed(fields) for fields in untrimmed]
    usual = Counter(len(fields) for fields in reversed(rows)).most_common(1)[0][0]
    start = next((i for i, fields in enumerate(rows) if _is_row(fields, usual, values)), 0)

    # An empty last field is a missing value if any other line fills it.
    written = len(untrimmed[start])
    width = max(len(fields) for fields in rows[start:] if len(fields) <= written)
    above = rows[start - 1] if start and separator != SIDE_BY_SIDE else []
    if width < len(above) <= written:
        width = len(above)
    body = [fields for fields in untrimmed[start:] if len(trimmed(fields, width)) == width]
    ids = _count_id_columns(body, above, width, values) if separator != SIDE_BY_SIDE else 0
    given = request.options.id_columns
    if given is not None and (not request.for_run or width - given == request.columns):
        ids = given
    elif given and request.site_names and width - given > len(request.site_names):
        ids = max(ids, given)  # It has more sites than the run, which the names will sort out.
    header = above if above and len(above) in (width, width - ids) else None
    name_column = max(
        range(min(ids, width)), key=lambda j: len({fields[j] for fields in body}), default=None
    )
    return Dialect(separator, start, width, ids, name_column, header)


def _separates(separator: bytes, line: bytes, values: Values) -> bool:
    line = line[:_JUDGED_BYTES]
    if separator == SIDE_BY_SIDE:
        return not line.strip().strip(b"01")
    fields = split(line, separator)
    if separator != ANY_SPACE and (
        len(fields) < 2 or any(sum(map(values.is_number, f.split())) > 1 for f in set(fields))
    ):
        return False
    return any(map(values.is_number, fields))


def _counts_up(fields: Sequence[bytes]) -> bool:
    """Like the labels that pandas and R give to rows and columns that have none."""
    numbers = [field.strip() for field in fields]
    return any(numbers == [b"%d" % (first + i) for i in range(len(numbers))] for first in (0, 1))


def _is_row(fields: list[bytes], usual: int, values: Values) -> bool:
    """True also for a row with a fault, which must not pass for a title or a header."""
    labels = fields if values.is_number(fields[0] if fields else b"") else fields[1:]
    if len(labels) >= (3 if fields and fields[0].strip() else 2) and _counts_up(labels):
        return False
    filled = [field for field in fields if field.strip()]
    known = sum(values[field] is not None for field in filled)
    if not known:  # Numbers that differ may be headings, such as positions.
        return len(set(filled)) < len(filled) and all(map(_NUMERIC.fullmatch, filled))
    return len(fields) == usual or values[filled[0]] is not None or 2 * known > len(filled)


def _count_id_columns(
    body: list[list[bytes]], header: list[bytes], width: int, values: Values
) -> int:
    """Leading columns of text, or of numbers that are plainly labels."""
    for j in range(min(width - 1, _MOST_ID_COLUMNS)):
        column = [fields[j].strip() for fields in body]
        is_text = not any(values.is_number(c) or _NUMERIC.fullmatch(c) for c in column) and (
            not any(column) or any(values[cell] is None for cell in column)
        )
        mostly_text = 2 * sum(values[c] is None and not _NUMERIC.fullmatch(c) for c in column)
        headed = len(header) == width and _ID_HEADING.fullmatch(header[j].strip())
        distinct = len(set(column)) == len(column) > 2
        numbered = (j == 0 and len(header) == width - 1 and distinct) or (
            distinct and _counts_up(column)
        )
        if not (is_text or mostly_text > len(column) > 2 or headed or numbered):
            return j
    return min(width - 1, _MOST_ID_COLUMNS)
