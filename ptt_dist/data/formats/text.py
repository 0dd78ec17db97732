"""Tables of 0 and 1, or of -1 and 1, with one row per line. `.hapt` is one, with two names."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import numpy as np

from ptt_dist.data import limits
from ptt_dist.data.alphabet import BINARY
from ptt_dist.data.formats.dialect import (
    MISSING,
    SPINS,
    Dialect,
    Values,
    find_dialect,
    split,
    trimmed,
)
from ptt_dist.data.formats.request import Request, counted
from ptt_dist.data.formats.sites import Fault, choose_sites
from ptt_dist.data.names import Names
from ptt_dist.data.stream import Stream, quote
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

_SAMPLE_LINES, _SAMPLE_BYTES = 50, 1 << 18
_TO_STATES = bytes.maketrans(b"01", b"\0\1")
_HAPLOTYPE = re.compile(r"(.+)[_.][AB012]")
_RAGGED = "rows of another length dropped"


class _Rows:
    """The rows so far, with SPINS and MISSING among their values."""

    def __init__(self, name: str, dialect: Dialect, first_line: int, request: Request) -> None:
        self.name, self.dialect, self.first_line, self.request = name, dialect, first_line, request
        self.columns = dialect.width - dialect.id_columns
        if self.columns < 1:
            raise InputError(
                f"{name}, line {first_line}: no values are left after {dialect.id_columns} "
                "columns of names. Give a smaller --id-columns."
            )
        limits.check_shape(name, 1, self.columns)
        self.count, self.cells, self.names = 0, bytearray(), bytearray()
        self.missing: dict[int, str] = {}  # For each column, the first such value.
        self.first_with: dict[int, int] = {}  # The first line with a 0, and with a -1.
        self._values = Values()

    def add(self, number: int, line: bytes) -> str | None:
        """Take a row, or say why it is left out."""
        dialect = self.dialect
        names, states = self._plain(line)
        if len(states) != self.columns:
            fields = trimmed(split(line, dialect.separator), dialect.width)
            if dialect.header and trimmed(fields) == dialect.header:
                return "repeated headers skipped"
            if len(fields) != dialect.width:
                if self.request.drops_ragged:
                    return _RAGGED
                raise InputError(
                    f"{self.name}, line {number} ({quote(line, 20)}): {len(fields)} fields, but "
                    f"line {self.first_line} has {dialect.width}. Every row needs the same "
                    f"columns; mend or remove the odd line.{self.request.ragged_remedy()}"
                )
            names, states = fields[: dialect.id_columns], self._spelled(number, fields)
        for low in (0, SPINS):
            if low in states:
                self.first_with.setdefault(low, number)
        if dialect.name_column is not None:
            self.names += names[dialect.name_column].strip() + b"\n"
        self.count += 1
        self.cells += states
        limits.check_shape(self.name, self.count, self.columns)
        return None

    def _plain(self, line: bytes) -> tuple[list[bytes], bytes]:
        """The fast path, for single digits between single separators. No states if it fails."""
        separator, ids = self.dialect.separator, self.dialect.id_columns
        if not separator:
            bits = line.strip()
            return [], b"" if ids or bits.translate(None, b"01") else bits.translate(_TO_STATES)
        *names, rest = line.rstrip(b" ").split(separator, ids)
        bits = rest[::2]
        regular = rest[1::2] == separator * (len(bits) - 1) and not bits.translate(None, b"01")
        simple = len(names) == ids and all(n and not set(n) & set(b"\"'\t") for n in names)
        return names, bits.translate(_TO_STATES) if regular and simple else b""

    def _spelled(self, number: int, fields: list[bytes]) -> bytes:
        ids = self.dialect.id_columns
        values = list(map(self._values.__getitem__, fields[ids:]))
        if None in values:
            column = ids + values.index(None)
            raise InputError(
                f"{self.name}, line {number}, column {column + 1}: {quote(fields[column].strip())} "
                f"is not 0, 1 or -1. {self._remedy(number, column)}"
            )
        states = bytes(values)  # type: ignore[arg-type]
        at = -1
        while (at := states.find(MISSING, at + 1)) >= 0:
            if at not in self.missing:
                self.missing[at] = (
                    f"line {number}, column {ids + at + 1}: "
                    f"{quote(fields[ids + at].strip())} is a missing value"
                )
        return states

    def _remedy(self, number: int, column: int) -> str:
        if self.columns == 1:
            return "Give a table of 0 and 1; sequences need a '>' line before each, as in FASTA."
        remedy = "Correct it; only the first columns may hold anything else."
        if column == self.dialect.id_columns or (number == self.first_line and column < 9):
            remedy += f" If columns up to this one are not data, give --id-columns {column + 1}."
        return remedy


def read_text(stream: Stream, request: Request) -> Table:
    counts: Counter[str] = Counter()
    lines = _filled_lines(stream, counts)
    sample, size = [], 0
    for number, line in lines:
        sample.append((number, line))
        size += len(line)
        if len(sample) >= (_SAMPLE_LINES if size < _SAMPLE_BYTES else 6) or size > limits.MAX_LINE:
            break
    if not sample:
        raise InputError(f"{stream.name} is empty: it holds no rows. Check how it was written.")
    dialect = find_dialect([line for _, line in sample], request)
    counts["title lines skipped"] = dialect.start - bool(dialect.header)
    counts["leading columns read as names"] = dialect.id_columns
    first = split(sample[dialect.start][1], dialect.separator)
    counts["empty last columns ignored"] = len(first) - dialect.width
    rows = _Rows(stream.name, dialect, sample[dialect.start][0], request)
    for number, line in chain(sample[dialect.start :], lines):
        if reason := rows.add(number, line):
            counts[reason] += 1
    if counts[_RAGGED] >= rows.count:
        raise InputError(
            f"{stream.name}: most rows differ in length from line {rows.first_line}, which is too "
            "many for --ragged drop. Mend or remove that line."
        )
    notes = counted(counts)
    if dialect.header:
        notes += (f"line {sample[dialect.start - 1][0]} read as the header",)
    return _table(rows, notes, request)


def _filled_lines(stream: Stream, counts: Counter[str]) -> Iterator[tuple[int, bytes]]:
    for number, line in stream.lines():
        if line.lstrip()[:2] in (b"#", b"# ", b"##"):  # Not "#N/A", which starts a row.
            counts["comment lines skipped"] += 1
        elif line.strip(b' \t\v\f,;|"'):
            yield number, line
        elif line.strip():
            counts["empty rows skipped"] += 1


def _table(read: _Rows, notes: tuple[str, ...], request: Request) -> Table:
    if len(read.first_with) == 2:
        raise InputError(
            f"{read.name} has both 0 (line {read.first_with[0]}) and -1 (line "
            f"{read.first_with[SPINS]}). Write the values as 0 and 1, or as -1 and 1, and a "
            "missing one as NA."
        )
    if SPINS in read.first_with:
        notes += ("-1 read as 0",)
    rows = np.frombuffer(read.cells, np.uint8).reshape(read.count, read.columns)
    for block in row_blocks(*rows.shape):
        rows[block] = rows[block] == 1
    headings = [heading.strip() for heading in (read.dialect.header or [])[-read.columns :]]
    # Without a header, the sites of a table that lost some are known by their places.
    places = (b"%d_of_%d" % (j + 1, read.columns) for j in range(read.columns))
    if not headings and _is_placed(request.site_names) and read.columns != request.columns:
        headings = list(places)
    missing = np.isin(np.arange(read.columns), list(read.missing))
    fault = Fault("missing", missing, read.missing.__getitem__)
    site_names = Names.of(headings) if headings else None
    chosen, site_notes = choose_sites(read.name, read.columns, site_names, [fault], request)
    if not np.array_equal(chosen, np.arange(read.columns)):
        rows = np.ascontiguousarray(rows[:, chosen])
        headings = headings or list(places)
        site_names = Names.of(headings[j] for j in chosen)
    names = Names(np.frombuffer(read.names, np.uint8)) if read.names.strip() else None
    owners = None if names is None else _owners(names)
    form = "hapt" if owners is not None and read.dialect.id_columns == 2 else "table"
    return Table(
        rows, BINARY, read.name, notes + site_notes, names, site_names, owners, format=form
    )


def _is_placed(site_names: Names | None) -> bool:
    return site_names is not None and bool(re.fullmatch(r"\d+_of_\d+", site_names[0]))


def _owners(names: Names) -> np.ndarray | None:
    """Rows such as HG00096_A and HG00096_B, or two of one name, are one person's."""
    people = [match[1] if (match := _HAPLOTYPE.fullmatch(name)) else name for name in names]
    numbers: dict[str, int] = {}
    owners = np.array([numbers.setdefault(person, len(numbers)) for person in people], np.int64)
    sizes = np.bincount(owners)
    # A few pairs among single rows are only ind_1 and ind_2, followed by ind_3.
    return owners if sizes.max() == 2 and 2 * (sizes == 2).sum() > len(sizes) else None
