"""Files as streams of bytes or of lines, whatever their compression and line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ptt_dist.errors import InputError

_HEAD_BYTES = 1 << 16
_BLOCK_CHARACTERS = 1 << 20
_LONGEST_LINE = 1 << 26  # Stops a file without line ends before it fills the memory.
_GZIP = b"\x1f\x8b"
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Stream(io.RawIOBase):
    """A stream whose first bytes can be examined without seeking, so that pipes work too."""

    def __init__(self, inner: io.BufferedIOBase, name: str) -> None:
        self.name = name
        self.head = inner.read(_HEAD_BYTES)
        self._unread = io.BytesIO(self.head)
        self._inner = inner

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread.readinto(buffer) or self._inner.readinto(buffer)

    def head_text(self) -> bytes:
        """The start of what `line_blocks` yields."""
        text = self.head.decode(self._encoding(), errors="replace")
        return _to_bytes(text.replace("\r", "\n"))

    def lines(self) -> Iterator[tuple[int, bytes]]:
        number = 1
        for block in self.line_blocks():
            yield from enumerate(block.splitlines(), number)
            number += block.count(b"\n")

    def line_blocks(self) -> Iterator[bytes]:
        """Runs of whole lines, each ended by a plain newline, without byte order marks."""
        text = io.TextIOWrapper(io.BufferedReader(self), self._encoding(), errors="replace")
        while block := text.read(_BLOCK_CHARACTERS):
            rest = text.readline(_LONGEST_LINE)
            if len(rest) == _LONGEST_LINE:
                raise InputError(
                    f"{self.name} has a line of over {_LONGEST_LINE:,} characters. "
                    "Check that it is a text file with one row per line."
                )
            yield _to_bytes((block + rest).removesuffix("\n") + "\n")

    def _encoding(self) -> str:
        return "utf-16" if self.head.startswith(_UTF16) else "utf-8"


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    """Open a file, gzipped or not. Failures, also during reading, become InputError."""
    if not path or "\0" in path:
        raise InputError(f"{path!r} is not a file name. Name a data file, or builtin:family.")
    try:
        with ExitStack() as stack:
            stream = Stream(stack.enter_context(Path(path).open("rb")), path)
            if stream.head.startswith(_GZIP):
                unzipped = gzip.GzipFile(fileobj=io.BufferedReader(stream))
                stream = Stream(stack.enter_context(unzipped), path)
            yield stream
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path and the spelling.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a directory. Name the data file inside it.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path} is a truncated or damaged gzip file ({error}). Download or copy it again."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. Check the path and its permissions."
        ) from None


def quote(text: bytes, limit: int = 40) -> str:
    """Show part of a file in a message: short, and with control characters escaped."""
    shown = text.decode(errors="replace")
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")


def _to_bytes(text: str) -> bytes:
    # Marks are dropped anywhere, since concatenated files have one each.
    return text.replace("\ufeff", "").encode()
