"""From bytes to text, for data and config files alike."""

import codecs
import io
import json
from typing import BinaryIO

# Marks are dropped anywhere, since concatenated files have one each.
_INVISIBLE = {"\ufeff": "", "\u200b": "", "\x1a": "", "\xa0": " ", "\u2212": "-"}


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("ptt_dist.windows", _as_windows)


def open_text(file: BinaryIO, head: bytes) -> io.TextIOWrapper:
    """UTF-8, -16 or -32, else Windows-1252, with any line ends. `file` starts with `head`."""
    return io.TextIOWrapper(file, json.detect_encoding(head), errors="ptt_dist.windows")


def tidy(text: str) -> str:
    """Without the characters that a person cannot see, or cannot tell from ASCII."""
    for odd, plain in _INVISIBLE.items():
        text = text.replace(odd, plain)
    return text
