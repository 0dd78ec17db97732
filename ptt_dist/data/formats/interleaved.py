"""Stockholm and Clustal, whose rows may be cut into blocks.

Biopython assembles the rows. It would join two records that share a name, and does not say which
one is too short, so the lines are checked on their way to it.
"""

import io
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ptt_dist.data import limits
from ptt_dist.data.formats.request import Request, counted
from ptt_dist.data.formats.residues import encode_alignment, insert_marks, require_ascii
from ptt_dist.data.names import Names
from ptt_dist.data.stream import Stream, quote, refusing_damage
from ptt_dist.data.table import Table, row_blocks
from ptt_dist.errors import InputError

STOCKHOLM = re.compile(rb"# *STOCKHOLM", re.I)
CLUSTAL = re.compile(rb"(CLUSTAL|(MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython)\b.*alignment)", re.I)


class _Blocks:
    """The checked lines of one alignment. Rows go by their numbers, since parsers read names."""

    def __init__(self, name: str, header: bytes) -> None:
        self.name = name
        self.text = io.BytesIO()
        self.text.write(header + b"\n")
        self.counts: Counter[str] = Counter()
        self.rows: dict[bytes, int] = {}
        self.lengths: list[int] = []
        self._lines: list[int] = []
        self._in_block: set[bytes] = set()

    def end_block(self) -> None:
        self._in_block.clear()

    def add(self, number: int, fields: list[bytes]) -> None:
        place = f"{self.name}, line {number}"
        if len(fields) != 2:
            raise InputError(
                f"{place}: {quote(b' '.join(fields))} is not a name and its letters. "
                "Write both, with no space inside either."
            )
        name, letters = fields
        if name in self._in_block:
            raise InputError(
                f"{place}: the name {quote(name)} is used twice in one block. Give each sequence "
                "its own name or, if a new block starts here, put a blank line before it."
            )
        require_ascii(f"{place} ({quote(name)})", letters)
        self._in_block.add(name)
        row = self.rows.setdefault(name, len(self.rows))
        if row == len(self.lengths):
            self.lengths.append(0)
            self._lines.append(number)
        self.lengths[row] += len(letters)
        limits.check_shape(self.name, len(self.rows), self.lengths[row])
        self.text.write(b"\n" * (row == 0) + b"%-12d%s\n" % (row, letters))

    def place(self, row: int) -> str:
        return f"record {row + 1} ({quote(list(self.rows)[row])}, from line {self._lines[row]})"

    def parse(self, form: str) -> Any:
        from Bio import AlignIO

        if not self.rows:
            raise InputError(f"{self.name} holds no sequences. Check how it was written.")
        for row, length in enumerate(self.lengths):
            if length != self.lengths[0]:
                raise InputError(
                    f"{self.name}, {self.place(row)}: {length} columns, but {self.place(0)} has "
                    f"{self.lengths[0]}. If the file is truncated, copy it again; otherwise "
                    "check that each block has every name once."
                )
        self.text.seek(0)
        with refusing_damage(self.name, form), io.TextIOWrapper(self.text, "ascii") as text:
            return AlignIO.read(text, form.lower())


def read_stockholm(stream: Stream, request: Request) -> Table:
    blocks, reference = _Blocks(stream.name, b"# STOCKHOLM 1.0"), bytearray()
    started = ended = False
    for number, padded in stream.lines():
        line = padded.strip()
        if not line or line.startswith(b"#=GC"):
            blocks.end_block()
        if not line:
            continue
        if not started:
            started = bool(STOCKHOLM.match(line))
            blocks.counts["title lines skipped"] += not started
        elif STOCKHOLM.match(line) or (ended and not line.startswith(b"#")):
            raise InputError(
                f"{stream.name}, line {number}: {quote(line)} follows the first alignment. "
                "Keep one alignment per file; `esl-afetch` takes one out."
            )
        elif line == b"//":
            ended = True
        elif not line.startswith(b"#"):
            blocks.add(number, line.split(None, 2))
        elif line.upper().split(None, 2)[:2] == [b"#=GC", b"RF"]:
            reference += b"".join(line.split()[2:])
    if not ended:
        raise InputError(
            f"{stream.name} is a truncated Stockholm file: its last line is not '//'. "
            "Download or copy it again or, if it is whole, add that line."
        )
    return _table("Stockholm", blocks, bytes(reference), request)


def read_clustal(stream: Stream, request: Request) -> Table:
    blocks, started = _Blocks(stream.name, b"CLUSTAL"), False
    for number, line in stream.lines():
        if not line.strip(b"*:.+ \t"):  # Blank, or the marks of conservation.
            blocks.end_block()
        elif not started:
            started = bool(CLUSTAL.match(line.strip()))
            blocks.counts["title lines skipped"] += not started
        elif not line.startswith(b"#"):
            fields = line.split(None, 3)
            blocks.add(number, fields[:2] if len(fields) == 3 and fields[2].isdigit() else fields)
    blocks.text.write(b"\n")
    return _table("Clustal", blocks, b"", request)


def _table(form: str, blocks: _Blocks, reference: bytes, request: Request) -> Table:
    alignment = blocks.parse(form)
    letters = np.empty((len(blocks.rows), blocks.lengths[0]), np.uint8)
    for row, record in zip(letters, alignment, strict=True):
        row[:] = np.frombuffer(bytes(record.seq), np.uint8)
    first = letters[0].copy()
    kept = _match_columns(blocks.name, letters, reference, request)
    if not kept.all():
        letters = np.ascontiguousarray(letters[:, kept])
    blocks.counts["insert columns removed"] = int((~kept).sum())
    table = encode_alignment(blocks.name, letters, first, kept, blocks.place, request)
    notes = (*counted(blocks.counts), *table.notes)
    return replace(table, format=form, names=Names.of(blocks.rows), notes=notes)


def _match_columns(
    name: str, letters: np.ndarray, reference: bytes, request: Request
) -> np.ndarray:
    """Those that RF marks. Without it, all of them, unless the user asks to go by case."""
    width = letters.shape[1]
    every = np.ones(width, bool)
    choice = request.options.inserts
    if request.for_run or (request.columns and choice == "auto"):
        choice = "keep" if request.columns == width else "drop"
    if choice == "keep" or (choice == "auto" and not reference):
        return every
    if not reference:
        marks = list(insert_marks(request.alphabet))
        inserted, matched = ~every, ~every
        for block in row_blocks(*letters.shape):
            marked = np.isin(letters[block], marks)
            inserted |= marked.any(axis=0)
            matched |= (~marked & (letters[block] != ord("-"))).any(axis=0)
        kept = matched | ~inserted
    elif len(reference) == width:
        kept = ~np.isin(np.frombuffer(reference, np.uint8), list(b".-_~"))
    else:
        raise InputError(
            f"{name}: its #=GC RF line has {len(reference)} columns, but the sequences have "
            f"{width}. Mend that line, or give --inserts keep to read all the columns."
        )
    if not kept.any():
        raise InputError(f"{name} has only insert columns. Give --inserts keep to read them.")
    return kept
