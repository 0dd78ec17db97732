"""The user's files: refused before the work that fills them, and safe in a spreadsheet."""

import csv
import io
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from ptt_dist.errors import InputError
from ptt_dist.storage.files import new_file

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    """With control characters and undecodable bytes spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def require_writable(path: Path, force: bool, making_folders: bool = False) -> None:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another name for the file.")
        if os.path.lexists(path) and not force:
            raise InputError(
                f"{path} already exists. Choose another name, or add --force to replace it."
            )
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a device or a pipe. Give the name of a file.")
        folder = next(
            p for p in path.absolute().parents if os.path.lexists(p) or not making_folders
        )
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot create {path}: {error.strerror}. "
            "Choose an existing folder that you can write to."
        ) from None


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
