"""Users' text stays text: in a terminal, in a figure and in a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ptt_dist.storage.files import new_file

Lines = Iterable[Iterable[str | int | float]]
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


@contextmanager
def new_table(
    path: Path, headings: Iterable[str], force: bool
) -> Iterator[Callable[[Lines], None]]:
    """Yield a function that adds lines: tab-separated unless the name says .csv; .gz compresses."""
    separator = "," if path.name.lower().removesuffix(".gz").endswith(".csv") else "\t"
    with new_file(path, force) as stream, io.TextIOWrapper(stream, "utf-8", newline="") as text:
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        writer.writerow(map(_cell, headings))
        yield lambda lines: writer.writerows(map(_cell, line) for line in lines)


def write_table(path: Path, headings: Iterable[str], lines: Lines, force: bool) -> None:
    with new_table(path, headings, force) as add:
        add(lines)
