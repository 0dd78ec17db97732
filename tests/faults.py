"""Faults that a rank sets up in itself before it starts, to strike at an exact place."""

import itertools
import os
import pkgutil
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

UPDATE = "ptt_dist.training.loop:Trainer.update"
STEP = "ptt_dist.training.optimiser:Optimiser.step"
DRAW = "ptt_dist.sampling.reservoir:ReservoirWriter.add_draw"
SHARD = "ptt_dist.storage.reservoirs:write_shard"
PUBLISH = "ptt_dist.storage.reservoirs:publish"
ROWS = "ptt_dist.training.dataset:write_rows"
RUNG = "ptt_dist.sampling.trajectory:write_record"
CHECKPOINT = "ptt_dist.storage.folder:write_record"
METRICS = "ptt_dist.storage.folder:RunFolder.add_metrics"


@dataclass(frozen=True)
class At:
    """Run call number `call`, from 1, of the function `place` inside `around(*its arguments)`."""

    place: str
    call: int
    around: Callable

    def __call__(self):
        owner, name = self.place.replace(":", ".").rsplit(".", 1)
        owner = pkgutil.resolve_name(owner)
        original, calls = getattr(owner, name), itertools.count(1)

        def patched(*arguments):
            if next(calls) != self.call:
                return original(*arguments)
            with self.around(*arguments):
                return original(*arguments)

        setattr(owner, name, patched)


@dataclass(frozen=True)
class Signal:
    number: signal.Signals

    @contextmanager
    def __call__(self, *_):
        os.kill(os.getpid(), self.number)
        yield


@dataclass(frozen=True)
class FullDisk:
    """No file can grow beyond `room` bytes."""

    room: int = 16

    @contextmanager
    def __call__(self, *_):
        sys.dont_write_bytecode = True  # An import would leave a torn file in the cache.
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.room, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def full_disk_mid_line(folder, _line):
    with FullDisk((folder.path / "metrics.jsonl").stat().st_size + 20)():
        yield


@contextmanager
def a_day_passes(*_):
    signal.getsignal(signal.SIGTERM).started = time.monotonic() - 86_400
    yield


@contextmanager
def nan_weight(_optimiser, step, _rate):
    yield
    step[3] = float("nan")


@contextmanager
def no_memory(*_):
    raise MemoryError
    yield


def flip_bit(path, position=None, bit=0):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 1 << bit
    path.write_bytes(content)


def _misplace(path):
    path.write_bytes((path.parents[1] / str(1 - int(path.parent.name)) / "0").read_bytes())


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flipped": flip_bit,
}
SHARD_DAMAGE = DAMAGE | {"misplaced": _misplace}


def shard_file(reservoir, shard):
    return reservoir / "c" / str(shard) / "0"


@dataclass(frozen=True)
class SpoilShard:
    """Around PUBLISH, so before any rank has read the shard."""

    kind: str

    @contextmanager
    def __call__(self, reservoir, _checksums):
        yield
        SHARD_DAMAGE[self.kind](shard_file(reservoir, 0))
