"""One job at a time in a run folder.

`flock` ends with its process, so it never goes stale, but some cluster file systems enforce it only
within a node. The holder therefore also keeps a heartbeat in the file. A job that finds another
node's name there watches it for a few seconds. No clocks are compared.
"""

import errno
import fcntl
import json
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

from ptt_dist.errors import InputError

BEAT_SECONDS, WATCH_SECONDS = 1.0, 10.0
_RECORD_BYTES = 512  # Fixed, so that a beat overwrites in place even on a full disk.


def _holder(path: Path) -> dict[str, Any]:
    """Opened anew each time, which makes a network file system fetch the content."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _keeps_beating(path: Path) -> bool:
    first, deadline = _holder(path), time.monotonic() + WATCH_SECONDS
    while first and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        if (latest := _holder(path)) != first:
            return bool(latest)
    return False


def _take_flock(descriptor: int, kind: int) -> bool | None:
    """Whether the lock was free; None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def _in_use(path: Path, descriptor: int) -> bool:
    free, host = _take_flock(descriptor, fcntl.LOCK_EX), _holder(path).get("host")
    if free is not None and host in (None, socket.gethostname()):
        return not free
    if _keeps_beating(path):
        return True
    if free is False:  # The server still holds the lock of a node that died; leave it behind.
        path.unlink(missing_ok=True)
    return False


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the lock file `path`, or refuse if a live job does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if _in_use(path, descriptor):
            holder = _holder(path)
            raise InputError(
                f"{path.parent} is in use by a running job (process {holder.get('pid', '?')} on "
                f"{holder.get('host', 'this node')}). Wait for it, stop it, or choose another --out."
            )
        if not path.exists():
            os.close(descriptor)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            _take_flock(descriptor, fcntl.LOCK_EX)
        with _heartbeat(descriptor):
            yield
    finally:
        os.close(descriptor)


@contextmanager
def _heartbeat(descriptor: int) -> Iterator[None]:
    identity = {"host": socket.gethostname(), "pid": os.getpid(), "job": uuid.uuid4().hex}
    done = threading.Event()

    def write(record: dict[str, Any]) -> None:
        with suppress(OSError):
            os.pwrite(descriptor, json.dumps(record).ljust(_RECORD_BYTES).encode(), 0)
            os.fsync(descriptor)

    def beat() -> None:
        for number in count(1):
            if done.wait(BEAT_SECONDS):
                return
            write({**identity, "beat": number})

    write({**identity, "beat": 0})
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        write({})
