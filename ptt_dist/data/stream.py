"""Files as streams of bytes or of lines, whatever their compression and line ends."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ptt_dist.data import limits
from ptt_dist.data.decoding import open_text, tidy
from ptt_dist.errors import InputError

ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_HEAD_BYTES = 1 << 16
_BLOCK_CHARACTERS = 1 << 20
_MOST_LAYERS = 3
_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}
# A bgzip file that is cut between two members is valid gzip, but lacks the empty last one.
_BGZF = re.compile(rb"(?s)\x1f\x8b\x08\x04.{8}BC")
_BGZF_END = b"BC\x02\x00\x1b\x00\x03" + bytes(9)


@contextmanager
def refusing_damage(name: str, kind: str) -> Iterator[None]:
    """Around a library's parser: they raise errors of any type at a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise _damaged(name, kind, str(error)[:200] or type(error).__name__) from None


def _damaged(name: str, kind: str, cause: str) -> InputError:
    return InputError(
        f"{name} is a truncated or damaged {kind} file ({cause}). Download or copy it again."
    )


class Stream(io.RawIOBase):
    """A stream whose first bytes can be examined without seeking, so that pipes work too.

    If it is unpacked from the stream `outer`, `packing` names the compression.
    """

    def __init__(
        self, inner: IO[bytes], name: str, outer: "Stream | None" = None, packing: str = ""
    ) -> None:
        self.name, self._inner, self._outer, self._packing = name, inner, outer, packing
        self._size, self._tail = 0, b""
        self.head = self._take(_HEAD_BYTES)
        self._unread = io.BytesIO()
        self._unread.write(self.head)
        # Unpacking is far quicker than parsing, so meet the limit on expansion before the parser.
        while outer and self._size <= limits.ALWAYS_UNPACKED and (more := self._take(1 << 20)):
            self._unread.write(more)
        self._unread.seek(0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    @property
    def stored(self) -> int:
        """The bytes taken from the disk so far."""
        return self._outer.stored if self._outer else self._size

    def _take(self, size: int) -> bytes:
        if self._outer is None:
            data = self._inner.read(size)
        else:
            with refusing_damage(self.name, self._packing):
                data = self._inner.read(size)
            limits.check_expansion(self.name, self.stored, self._size + len(data))
            if size and not data and self._packing in _COMPRESSIONS:
                self._outer._require_end(self._packing)
        self._size += len(data)
        self._tail = (self._tail + data[-len(_BGZF_END) :])[-len(_BGZF_END) :]
        return data

    def _require_end(self, packing: str) -> None:
        if self.read(1):
            raise _damaged(self.name, packing, "it goes on after the data")
        if _BGZF.match(self.head) and self._tail != _BGZF_END:
            raise _damaged(self.name, "bgzip", "its end-of-file block is missing")

    @contextmanager
    def whole(self) -> Iterator[IO[bytes]]:
        """The unread stream as a file that can seek; a temporary copy if it is not one."""
        if self._outer is None and self._inner.seekable():
            self._size = self._inner.seek(0, io.SEEK_END)
            self._inner.seek(0)
            yield self._inner
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self, copy)
            copy.seek(0)
            yield copy

    def head_text(self) -> bytes:
        """The start of what `lines` yields."""
        return tidy(open_text(io.BytesIO(self.head), self.head).read()).encode()

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Numbered lines without their ends. A long run of blank ones is given as one."""
        number = 1
        for block in self.line_blocks():
            yield from enumerate([b""] if block.isspace() else block.splitlines(), number)
            number += block.count(b"\n")

    def line_blocks(self) -> Iterator[bytes]:
        """Runs of whole lines, as UTF-8 with plain newlines."""
        text = open_text(io.BufferedReader(self, _HEAD_BYTES), self.head)
        while block := text.read(_BLOCK_CHARACTERS):
            rest = text.readline(limits.MAX_LINE)
            if len(rest) == limits.MAX_LINE:
                raise InputError(
                    f"{self.name} has a line of over {limits.MAX_LINE:,} characters, which is the "
                    "limit. Check that it is a text file with one row per line."
                )
            yield tidy(block + rest).encode()


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    """Open a file and unpack it. Failures, also during reading, become InputError."""
    try:
        with ExitStack() as stack:
            yield _unpacked(Stream(stack.enter_context(Path(path).open("rb")), path), stack)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path and the spelling.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. Check the path and its permissions."
        ) from None


def _unpacked(stream: Stream, stack: ExitStack) -> Stream:
    for _ in range(_MOST_LAYERS + 1):
        if stream.head.startswith(ZIP):
            file = stack.enter_context(stream.whole())
            with refusing_damage(stream.name, "zip"):
                archive = stack.enter_context(zipfile.ZipFile(file))
                member = _only_member(stream.name, archive)
                if member is None:
                    file.seek(0)
                    return Stream(file, stream.name)
                stream = Stream(
                    stack.enter_context(archive.open(member)), stream.name, stream, "zip"
                )
            continue
        for packing, (signature, unpack) in _COMPRESSIONS.items():
            if re.match(signature, stream.head):
                stream = Stream(stack.enter_context(unpack(stream)), stream.name, stream, packing)
                break
        else:
            return stream
    raise InputError(f"{stream.name} is compressed over {_MOST_LAYERS} times. Unpack it first.")


def _only_member(name: str, archive: zipfile.ZipFile) -> zipfile.ZipInfo | None:
    """None for an `.npz`, whose arrays have a reader of their own."""
    paths = {member: PurePosixPath(member.filename) for member in archive.infolist()}
    if any(
        path.name == "[Content_Types].xml" or str(path) == "mimetype" for path in paths.values()
    ):
        raise InputError(f"{name} is a spreadsheet or a document. Save it as CSV or plain text.")
    members = [
        member
        for member, path in paths.items()
        if not (member.is_dir() or path.name.startswith("._") or path.name == ".DS_Store")
    ]
    if members and all(member.filename.endswith(".npy") for member in members):
        return None
    if len(members) != 1:
        listed = "".join(f", {member.filename!r}" for member in members[:5])
        raise InputError(
            f"{name} is a zip archive of {len(members)} files{listed}. "
            "Unpack it, and name the data file or the Zarr folder."
        )
    if members[0].flag_bits & 1:
        raise InputError(f"{name} is a zip archive with a password. Unpack it first.")
    return members[0]


def quote(text: bytes, limit: int = 40) -> str:
    """Show part of a file in a message: short, and with control characters escaped."""
    shown = text[: 4 * limit + 4].decode(errors="replace")
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")
