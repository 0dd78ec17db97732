"""Reservoirs on disk: uint8 rows in a sharded Zarr array, with a checksum for each chunk."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import cast

import numpy as np
import zarr
from numpy.typing import NDArray

from ptt_dist.errors import DamagedRun
from ptt_dist.storage.files import partial_path, remove, writing
from ptt_dist.storage.records import CODECS, checksum, reading

CHUNK_ROWS = 2048  # What is read at once.
SHARD_ROWS = 4 * CHUNK_ROWS  # One file, with one writer. Neither size depends on the layout.
CACHE_BYTES = 96 << 20
MISSING = 255  # What Zarr returns for a lost chunk; no state or lineage has this value.


class DamagedReservoir(DamagedRun):
    """A reservoir cannot be read. Unlike the rest of a run, it can be made again."""


def whole_chunks(rows: int) -> int:
    return -(-rows // CHUNK_ROWS) * CHUNK_ROWS


def create_draft(path: Path, rows: int, columns: int) -> None:
    with writing(path):
        remove(path)
        remove(partial_path(path))
        zarr.create_array(
            partial_path(path),
            shape=(rows, columns),
            dtype="uint8",
            fill_value=MISSING,
            chunks=(CHUNK_ROWS, columns),
            shards=(SHARD_ROWS, columns),
            compressors=CODECS,
        )


def write_shard(path: Path, shard: int, rows: NDArray[np.uint8]) -> list[int]:
    """Write one whole shard of the draft, and return the checksums of its chunks."""
    with writing(path):
        # Looking for empty chunks would cost more than compressing them.
        array = zarr.open_array(partial_path(path), mode="r+")
        array = array.with_config({"write_empty_chunks": True})
        array[shard * SHARD_ROWS : shard * SHARD_ROWS + len(rows)] = rows
    return [checksum(rows[at : at + CHUNK_ROWS]) for at in range(0, len(rows), CHUNK_ROWS)]


def publish(path: Path, checksums: Sequence[int]) -> None:
    """Give the draft its name. It is not flushed: what a crash damages is detected and rebuilt."""
    with writing(path):
        zarr.open_array(partial_path(path), mode="r+").attrs["crc32c"] = list(checksums)
        partial_path(path).rename(path)


class ReservoirReader:
    """Reads chunks ahead on a thread, and keeps a bounded number of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with reading(path):
                self._array = zarr.open_array(path, mode="r")
                self._checksums = cast(list[int], self._array.attrs["crc32c"])
                if len(self._checksums) * CHUNK_ROWS != self._array.shape[0]:
                    raise ValueError("its checksums do not cover its rows")
        except DamagedRun:
            raise DamagedReservoir(f"The reservoir {path} is missing or damaged.") from None
        self.chunks = len(self._checksums)
        self._capacity = CACHE_BYTES // (CHUNK_ROWS * self._array.shape[1])
        self._cache: OrderedDict[int, Future[NDArray[np.uint8]]] = OrderedDict()
        self._thread = ThreadPoolExecutor(1)

    def read(self, chunk: int) -> NDArray[np.uint8]:
        """One chunk straight from the disk, verified."""
        try:
            with reading(self.path):
                rows = np.asarray(self._array[chunk * CHUNK_ROWS : (chunk + 1) * CHUNK_ROWS])
            if checksum(rows) == self._checksums[chunk]:
                return rows
        except DamagedRun:
            pass
        shard = chunk * CHUNK_ROWS // SHARD_ROWS
        raise DamagedReservoir(f"Shard {shard} of the reservoir {self.path} is missing or damaged.")

    def request(self, chunks: Iterable[int]) -> None:
        """Start reading the chunks that are needed now and next, and forget the oldest others."""
        wanted = dict.fromkeys(chunks)
        for chunk in wanted:
            if chunk not in self._cache:
                self._cache[chunk] = self._thread.submit(self.read, chunk)
            self._cache.move_to_end(chunk)
        while len(self._cache) > max(self._capacity, len(wanted)):
            self._cache.popitem(last=False)

    def requested(self, chunk: int) -> NDArray[np.uint8]:
        return self._cache[chunk].result()
