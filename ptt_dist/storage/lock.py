"""One job at a time in a run folder.

`flock` ends with its process, so it never goes stale, but some cluster file systems enforce it only
within a node. The holder therefore also keeps a heartbeat in the file. A job that finds another
node's name there watches it for a few seconds. No clocks are compared.

A holder that was only suspended, or that began at the same instant as another, is then no longer
the one named in the file. It sees that before its next write, and gives way.
"""

import errno
import fcntl
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ptt_dist.errors import InputError, PttError

log = logging.getLogger("ptt_dist")
BEAT_SECONDS, WATCH_SECONDS = 1.0, 10.0
_RECORD_BYTES = 512  # Fixed, so that a beat overwrites in place even on a full disk.


def _holder(path: Path) -> dict[str, Any]:
    """Opened anew each time, which makes a network file system fetch the content."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _in_words(holder: dict[str, Any]) -> str:
    return f"process {holder.get('pid', '?')} on {holder.get('host', 'this node')}"


def _keeps_beating(path: Path) -> bool:
    first, deadline = _holder(path), time.monotonic() + WATCH_SECONDS
    if "beat" not in first:
        return False
    message = "%s was left locked by %s. Watching up to %g s for a sign of life."
    log.info(message, path.parent, _in_words(first), WATCH_SECONDS)
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        if (latest := _holder(path)) and latest != first:
            return "beat" in latest
    return False


def _take_flock(descriptor: int) -> bool | None:
    """Whether the lock was free; None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def _in_use(path: Path, descriptor: int) -> bool:
    free, holder = _take_flock(descriptor), _holder(path)
    if free is not None and ("beat" not in holder or holder.get("host") == socket.gethostname()):
        return not free
    if _keeps_beating(path):
        return True
    if free is False:  # The server still holds the lock of a node that died; leave it behind.
        path.unlink(missing_ok=True)
    return False


class Lease:
    """This job's name in the lock file. A record without `beat` means that its job has ended."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._identity = {"host": socket.gethostname(), "pid": os.getpid(), "job": uuid.uuid4().hex}
        self._signed = False

    def _successor(self) -> dict[str, Any] | None:
        holder = _holder(self._path) if self._signed else {}
        return holder if "job" in holder and holder["job"] != self._identity["job"] else None

    def sign(self, **extra: int) -> None:
        if not self._successor():
            record = json.dumps(self._identity | extra).ljust(_RECORD_BYTES).encode()
            with suppress(OSError):
                self._signed |= os.pwrite(self._descriptor, record, 0) == len(record)
                os.fsync(self._descriptor)

    def confirm(self) -> None:
        """Raise if the folder has passed to another job."""
        if successor := self._successor():
            raise PttError(
                f"{self._path.parent} was taken over by another job ({_in_words(successor)}), "
                "which saw no sign of life from this one. This job ends and leaves the run to it."
            )


@contextmanager
def exclusive(path: Path) -> Iterator[Lease]:
    """Hold the lock file `path`, or refuse if a live job does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if _in_use(path, descriptor):
            raise InputError(
                f"{path.parent} is in use by a running job ({_in_words(_holder(path))}). "
                "Wait for it, stop it, or choose another --out."
            )
        if not path.exists():
            stale, descriptor = descriptor, os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            os.close(stale)
            _take_flock(descriptor)
        lease = Lease(path, descriptor)
        with _heartbeat(lease):
            yield lease
    finally:
        os.close(descriptor)


@contextmanager
def _heartbeat(lease: Lease) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        for number in count(1):
            if done.wait(BEAT_SECONDS):
                return
            lease.sign(beat=number)

    lease.sign(beat=0)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        lease.sign()
