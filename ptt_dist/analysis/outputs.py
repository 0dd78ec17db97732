"""Users' text stays text: in a terminal, in a figure and in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from ptt_dist.storage.files import new_file

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """With control characters and undecodable bytes spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _cell(value: str | int | float) -> str | int:
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
    return value


def write_table(
    path: Path, headings: Sequence[str], rows: Iterable[Iterable[str | int | float]], force: bool
) -> None:
    """One line per row, as they come: tab-separated unless the name says .csv; .gz compresses."""
    separator = "," if path.name.lower().removesuffix(".gz").endswith(".csv") else "\t"
    with new_file(path, force) as stream, io.TextIOWrapper(stream, "utf-8", newline="") as text:
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        writer.writerow(map(_cell, headings))
        writer.writerows(map(_cell, row) for row in rows)
