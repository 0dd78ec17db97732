"""The command that says how a data file is read."""

from dataclasses import asdict
from typing import Any

import ptt_dist
from ptt_dist.cli import display, options

_SHOWN_LETTERS = 76


@options.with_reading_flags
def inspect(data: options.Data, as_json: options.Json = False, *, reading: dict[str, Any]) -> None:
    """Say how a data file is read, and what is dropped or changed."""
    found = ptt_dist.inspect(data, **reading)
    if as_json:
        display.print_json(asdict(found))
        return
    lines = [
        ("format", found.format),
        ("rows", f"{found.rows:,}" + (f" of {found.people:,} people" if found.people else "")),
        ("columns", f"{found.columns:,}"),
        ("alphabet", f"{found.alphabet_name} ({found.alphabet})"),
        ("first name", found.first_name),
        ("first site", found.first_site),
        ("first row", found.first_row[:_SHOWN_LETTERS] + "..." * (found.columns > _SHOWN_LETTERS)),
        *(("note", note) for note in found.notes or ["nothing was dropped or changed"]),
    ]
    for label, text in lines:
        if text:
            print(f"{label:<12}{display.printable(text)}")


COMMANDS = (inspect,)
