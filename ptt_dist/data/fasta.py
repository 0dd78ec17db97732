"""Aligned FASTA."""

import string
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.names import Names
from ptt_dist.data.residues import encode_alignment
from ptt_dist.data.stream import Stream, quote
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

_SPACE = string.whitespace.encode()
_INSERTS = string.ascii_lowercase.encode() + b"."
_ANNOTATIONS = (b"ss_pred", b"ss_conf", b"ss_dssp", b"sa_dssp")  # These can spell valid residues.


class _Record(NamedTuple):
    number: int
    line: int
    header: bytes
    letters: bytes

    @property
    def name(self) -> bytes:
        return (self.header.split(maxsplit=1) or [b""])[0]

    @property
    def place(self) -> str:
        return f"record {self.number} ({quote(self.name)}, from line {self.line})"


def read_fasta(stream: Stream, alphabet: Alphabet | None) -> Table:
    """Read all the letters first, since only the whole file tells the alphabet."""
    cells = bytearray()  # Grows in place, where joining blocks would double the peak memory.
    names = bytearray()
    places: dict[str, str] = {}
    seen, stops = b"", 0
    star_is_stop = alphabet is None or "*" not in alphabet.letters
    first = None
    for record in _records(stream):
        if star_is_stop and record.letters.endswith(b"*"):
            record = record._replace(letters=record.letters[:-1])
            stops += 1
        first = first or record
        _check_record(stream.name, record, first, stops)
        for code in dict.fromkeys(record.letters.translate(None, seen)):
            places[chr(code)] = f"{record.place}, column {record.letters.index(code) + 1}"
            seen += bytes([code])
        cells += record.letters
        names += record.name + b"\n"
    assert first is not None, "This reader is only chosen for files with a '>' line."

    letters = np.frombuffer(cells, np.uint8).reshape(-1, len(first.letters))
    if _has_insert_columns(letters, seen):
        place = next(place for symbol, place in places.items() if ord(symbol) in _INSERTS)
        raise _inserts_error(stream.name, place)
    table = encode_alignment(stream.name, letters, places, alphabet)
    table = replace(table, names=Names(np.frombuffer(names, np.uint8)))
    if stops:
        return replace(table, notes=(*table.notes, f"final stop signs (*) dropped: {stops:,}"))
    return table


def _records(stream: Stream) -> Iterator[_Record]:
    number, start, header = 0, 0, b""
    parts: list[bytes] = []
    lines = chain.from_iterable(block.splitlines() for block in stream.line_blocks())
    for line_number, padded in enumerate(lines, start=1):
        line = padded.strip()
        if line.startswith(b">"):
            if number:
                yield _Record(number, start, header, b"".join(parts))
            number, start, header, parts = number + 1, line_number, line[1:], []
        elif number:
            parts.append(line.translate(None, _SPACE))
        elif line:
            raise InputError(
                f"{stream.name}, line {line_number}: {quote(line)} comes before the first '>'. "
                "Remove it or, if it is a sequence, put a line such as '>name' above it."
            )
    if number:
        yield _Record(number, start, header, b"".join(parts))


def _check_record(name: str, record: _Record, first: _Record, stops: int) -> None:
    if record.header.startswith(_ANNOTATIONS):
        raise InputError(
            f"{name}, {record.place}: this is structure annotation from an A3M file, not a "
            "sequence. Remove the ss_ and sa_ records."
        )
    if not record.letters:
        raise InputError(
            f"{name}, {record.place}: there is a name but no sequence. Add it or remove the name."
        )
    if not record.letters.isascii():  # Its length in bytes would make it look ragged.
        text = record.letters.decode()
        column = next(i for i, symbol in enumerate(text) if not symbol.isascii())
        raise InputError(
            f"{name}, {record.place}, column {column + 1}: {text[column]!r} is not an ASCII "
            "character. Retype it; word processors replace dashes and spaces."
        )
    if len(record.letters) == len(first.letters):
        return
    kept, kept_first = (r.letters.translate(None, _INSERTS) for r in (record, first))
    if len(kept) == len(kept_first) and kept.strip(b"-"):
        raise _inserts_error(name, record.place)
    raise InputError(
        f"{name}, {record.place}: {len(record.letters)} columns, but {first.place} has "
        f"{len(first.letters)}. Align the sequences or, if one is damaged, remove it."
        + (" A final '*' is a stop sign, not a column." if stops else "")
    )


def _has_insert_columns(letters: np.ndarray, seen: bytes) -> bool:
    """Tell A2M from FASTA whose case means nothing, such as soft-masked DNA."""
    if seen in (seen.lower(), seen.upper()):
        return False
    if b"." in seen:
        return True
    # A2M gives every row the same number of match columns.
    inserts: set[int] = set()
    for block in row_blocks(*letters.shape):
        inserts.update((letters[block] >= ord("a")).sum(axis=1).tolist())
    return len(inserts) == 1


def _inserts_error(name: str, place: str) -> InputError:
    return InputError(
        f"{name}, {place}: lower case or dots seem to mark insertions, as in A2M and A3M, which "
        "are not supported. Delete the lower-case letters and dots from the sequences or, if "
        "they are ordinary columns, write them as upper case and '-'."
    )
