"""Writing that survives a crash: build under a temporary name, flush, then rename."""

import errno
import gzip
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from ptt_dist.errors import InputError, PttError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain a failure to write `path`."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space or raise the quota" if full else "Check the folder and its disk"
        raise PttError(
            f"Cannot write {path}: {error.strerror or error}. Whatever was saved before is whole. "
            f"{remedy}, then run the same command again."
        ) from None


def partial_path(path: Path) -> Path:
    return path.with_name(path.name + PARTIAL)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def flush_tree(path: Path) -> None:
    for entry in (*path.rglob("*"), path, path.parent):
        _flush(entry)


def remove(path: Path) -> None:
    """Delete a folder, first taking its name away so that a half-deleted one is never read."""
    if path.exists() and not path.name.endswith(PARTIAL):
        remove(partial_path(path))
        path = path.rename(partial_path(path))
    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a place for a new folder, which appears at `path` whole or not at all."""
    draft = partial_path(path)
    with writing(path):
        try:
            remove(draft)
            yield draft
            flush_tree(draft)
            if path.exists():  # Only now, so that a failure above leaves it as it was.
                replaced = path.with_name(f"{path.name}.old{PARTIAL}")
                remove(replaced)
                remove(path.rename(replaced))
            draft.rename(path)
            _flush(path.parent)
        finally:
            remove(draft)


def replace_json(path: Path, content: Any) -> None:
    draft = partial_path(path)
    with writing(path):
        try:
            draft.write_text(json.dumps(content, indent=2) + "\n")
            _flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _already_there(path: Path) -> InputError:
    return InputError(f"{path} already exists. Choose another name, or add --force to replace it.")


def _cannot_create(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot create {path}: {error.strerror}. Choose an existing folder that you can write to."
    )


def require_writable(path: Path, force: bool, making_folders: bool = False) -> None:
    """Refuse an output file before the work that would fill it."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another name for the file.")
        if os.path.lexists(path) and not force:
            raise _already_there(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a device or a pipe. Give the name of a file.")
        folder = next(
            p for p in path.absolute().parents if os.path.lexists(p) or not making_folders
        )
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _cannot_create(path, error) from None


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Iterator[IO[bytes]]:
    """A user's output file, which appears whole or not at all. A name in .gz compresses it."""

    def require_free() -> None:
        if path.is_dir() or (path.exists() and not overwrite):
            raise _already_there(path)

    require_free()
    draft = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        stream = draft.open("wb")
    except OSError as error:
        raise _cannot_create(path, error) from None
    try:
        with writing(path):
            with stream, ExitStack() as held:
                if path.suffix.lower() == ".gz":
                    packing = held.enter_context(gzip.GzipFile("", "wb", 6, stream, 0))
                    yield cast(IO[bytes], packing)
                else:
                    yield stream
            require_free()  # Another job may have made it meanwhile.
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
