"""Reads a TOML file of settings."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from ptt_dist.data.decoding import open_text, tidy
from ptt_dist.errors import InputError

_LONGEST = 1 << 20


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file, open_text(file, file.peek()) as opened:
            text = opened.read(_LONGEST + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(text) > _LONGEST:
        raise InputError(f"{path} is too long for a file of settings. Check the path.")
    text = tidy(text)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[: int(number[1]) if number else None][-1]
        raise InputError(
            f"{path} is not valid TOML: {error}: {line[:80]!r}. Write each setting once, as in "
            'method = "ptt", lr = 0.05 or centre = true: straight quotes around words, a decimal '
            "point, and # before a comment."
        ) from None
