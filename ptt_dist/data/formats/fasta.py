"""Aligned FASTA, A2M and A3M, which differ only in what lower case and dots mean."""

import re
import string
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ptt_dist.data import limits
from ptt_dist.data.formats.request import Request, counted
from ptt_dist.data.formats.residues import encode_alignment, insert_marks, require_ascii
from ptt_dist.data.names import Names
from ptt_dist.data.stream import Stream, quote
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

_SPACE = string.whitespace.encode()
_PADDING = _SPACE + b"\0"  # MMseqs2 ends each alignment of a ColabFold file with a NUL.
_ANNOTATIONS = (b"ss_pred", b"ss_conf", b"ss_dssp", b"sa_dssp")  # These can spell valid residues.
_SEQUENCE = re.compile(rb"(?=.*\w)[A-Za-z01.*-]+")
_RAGGED = "rows of another length dropped"


class _Record(NamedTuple):
    number: int
    line: int
    name: bytes
    letters: bytes

    @property
    def place(self) -> str:
        return f"record {self.number} ({quote(self.name)}, from line {self.line})"


class _Rows:
    """Rows as written while they are equally long; without their inserts once they are not."""

    def __init__(self, name: str, first: _Record, request: Request) -> None:
        self.name, self.first, self.request = name, first, request
        self.choice = "auto" if request.for_run else request.options.inserts
        self.marks = b"" if self.choice == "keep" else insert_marks(request.alphabet)
        self.matches = first.letters.translate(None, self.marks)
        self.stripped, self.width = False, len(first.letters)
        self.removed = 0
        # These grow in place, where joining blocks would double the peak memory.
        self.cells, self.names, self.origins = bytearray(), bytearray(), array("q")
        if self.choice == "drop":
            self.strip()

    def __len__(self) -> int:
        return len(self.origins) // 2

    def add(self, record: _Record) -> bool:
        """False if the record does not have the columns of the first."""
        letters = record.letters
        if self.stripped or len(letters) != self.width:
            letters = letters.translate(None, self.marks)
            if len(letters) != len(self.matches) or not (self.stripped or self.matches.strip(b"-")):
                return False
            self.strip()
            self.removed += len(record.letters) - len(letters)
        self.cells += letters
        self.names += record.name + b"\n"
        self.origins.fromlist([record.number, record.line])
        if len(self.cells) > limits.MAX_CELLS or self.width > limits.MAX_COLUMNS:
            limits.check_shape(self.name, len(self), self.width)
        return True

    def letters(self) -> np.ndarray:
        return np.frombuffer(self.cells, np.uint8).reshape(len(self), self.width)

    def place(self, row: int) -> str:
        name = Names(np.frombuffer(bytes(self.names), np.uint8))[row].encode()
        return _Record(self.origins[2 * row], self.origins[2 * row + 1], name, b"").place

    def strip(self) -> None:
        """Remove the inserts of the rows so far, in place."""
        if self.stripped:
            return
        if not self.matches:
            raise InputError(
                f"{self.name}, {self.first.place}: nothing is left without lower case and dots. "
                "If they are ordinary columns, give --inserts keep."
            )
        width = len(self.matches)
        for row in range(len(self)):
            kept = self.cells[row * self.width : (row + 1) * self.width].translate(None, self.marks)
            if len(kept) != width:
                raise self._uneven(row, len(kept))
            self.cells[row * width : (row + 1) * width] = kept
        self.removed += len(self) * (self.width - width)
        del self.cells[len(self) * width :]
        self.stripped, self.width = True, width

    def has_inserts(self) -> bool:
        """Tell A2M from FASTA whose case means nothing, such as soft-masked DNA."""
        if self.request.columns in (self.width, len(self.matches)):
            return self.request.columns != self.width
        if not self.matches.strip(b"-") or len(self.matches) == self.width:
            return False
        letters, dotted, lower, even = self.letters(), b"." in self.cells, False, True
        dots = letters[0] == ord(".")
        whole_columns = len(self) > 1
        for block in row_blocks(*letters.shape):
            is_dot, is_lower = letters[block] == ord("."), letters[block] >= ord("a")
            lower |= bool(is_lower.any())
            whole_columns &= bool((is_dot == dots).all())
            even &= bool(((is_dot | is_lower).sum(axis=1) == self.width - len(self.matches)).all())
        if not lower:
            return whole_columns
        if even and not (dotted or self.request.for_run) and 2 * len(self.matches) < self.width:
            raise InputError(
                f"{self.name}, {self.first.place}: most letters are in lower case, which marks "
                "insertions in A2M and A3M. Give --inserts keep if they are ordinary columns, "
                "or --inserts drop."
            )
        return even or dotted

    def _uneven(self, row: int, matches: int) -> InputError:
        remedy = " or, if they are ordinary columns, give --inserts keep" * (
            not self.request.for_run
        )
        return InputError(
            f"{self.name}, {self.place(row)}: {matches} columns without lower case and dots, "
            f"which mark insertions in A2M and A3M, but {self.first.place} has "
            f"{len(self.matches)}. Mend it{remedy}."
        )

    def ragged(self, record: _Record, stops: int) -> InputError:
        if self.stripped:
            length = len(record.letters.translate(None, self.marks))
            found = f"{length} columns without its inserts"
        else:
            found = f"{len(record.letters)} columns"
        return InputError(
            f"{self.name}, {record.place}: {found}, but {self.first.place} has {self.width}. "
            "Align the sequences or, if one is damaged, mend it."
            + (" A final '*' is a stop sign, not a column." if stops else "")
            + self.request.ragged_remedy()
        )


def read_fasta(stream: Stream, request: Request) -> Table:
    """Read all the letters first, since only the whole file tells the alphabet."""
    counts: Counter[str] = Counter()
    rows, refusal = None, None
    for record in _sequences(stream, request, counts):
        if rows is None:
            rows = _Rows(stream.name, record, request)
        if not rows.add(record):
            refusal = refusal or rows.ragged(record, counts["final stop signs (*) dropped"])
            if not request.drops_ragged:
                raise refusal
            counts[_RAGGED] += 1
    if rows is None:
        raise InputError(f"{stream.name} holds no sequences. Check how it was written.")
    if counts[_RAGGED] >= len(rows):
        raise InputError(
            f"{stream.name}: {counts[_RAGGED]:,} rows differ in length from {rows.first.place} and "
            f"only {len(rows) - 1:,} agree, too few for --ragged drop. Align the sequences."
        )
    form = "A3M" if rows.stripped and b"." not in rows.first.letters else "A2M"
    if not rows.stripped and rows.has_inserts():
        rows.strip()
    counts["inserted letters and dots removed"] = rows.removed
    first = np.frombuffer(rows.first.letters, np.uint8)
    kept = ~np.isin(first, list(rows.marks if rows.stripped else b""))
    table = encode_alignment(stream.name, rows.letters(), first, kept, rows.place, request)
    return replace(
        table,
        format=form if rows.removed else "FASTA",
        names=Names(np.frombuffer(rows.names, np.uint8)),
        notes=(*counted(counts), *table.notes),
    )


def _sequences(stream: Stream, request: Request, counts: Counter[str]) -> Iterator[_Record]:
    """The records that hold sequences, without their stop signs."""
    letters = request.alphabet.letters if request.alphabet else ""
    star_is_stop = "*" not in letters
    comments = tuple(mark for mark in (b";", b"# ", b"##") if chr(mark[0]) not in letters)
    for record in _records(stream, comments, counts):
        if record.name.startswith(_ANNOTATIONS):
            counts["records of structure annotation skipped"] += 1
            continue
        if record.number == 1 and b"*" in record.letters[:-1]:
            star_is_stop = False  # It is a letter of some other alphabet.
        if star_is_stop and record.letters.endswith(b"*"):
            record = record._replace(letters=record.letters[:-1])
            counts["final stop signs (*) dropped"] += 1
        if not record.letters.isascii():
            require_ascii(f"{stream.name}, {record.place}", record.letters)
        if record.letters:
            yield record
        elif request.drops_ragged:
            counts[_RAGGED] += 1
        else:
            raise InputError(
                f"{stream.name}, {record.place}: there is a name but no sequence. "
                f"Add it or remove the name.{request.ragged_remedy()}"
            )


def _records(
    stream: Stream, comments: tuple[bytes, ...], counts: Counter[str]
) -> Iterator[_Record]:
    number, start, name = 0, 0, b""
    letters = bytearray()
    for line_number, padded in stream.lines():
        line = padded.strip(_PADDING)
        if line.startswith(b">"):
            if number:
                yield _Record(number, start, name, bytes(letters))
            number, start, name = number + 1, line_number, (line[1:].split(None, 1) or [b""])[0]
            letters.clear()
        elif number and not line.startswith(comments):
            letters += line.translate(None, _SPACE)
            if len(letters) > limits.MAX_LINE:
                limits.check_shape(stream.name, 1, len(letters))
        elif _SEQUENCE.fullmatch(line) and not line.istitle():
            raise InputError(
                f"{stream.name}, line {line_number}: {quote(line)} comes before the first '>'. "
                "Remove it or, if it is a sequence, put a line such as '>name' above it."
            )
        elif line:
            counts["title and comment lines skipped"] += 1
    if number:
        yield _Record(number, start, name, bytes(letters))
