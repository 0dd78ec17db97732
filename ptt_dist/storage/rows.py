"""Data rows as an uncompressed Zarr array of one chunk, which all ranks map into memory.

The ranks of a node then share one copy, and a minibatch costs the same whatever the number of rows.
"""

from pathlib import Path

import google_crc32c
import numpy as np
import zarr
from numpy.typing import NDArray

from ptt_dist.storage.files import publishing
from ptt_dist.storage.records import checksum, reading

_CHUNK = Path("c", "0", "0")
_BLOCK_BYTES = 1 << 24


def write_rows(path: Path, rows: NDArray[np.uint8], chosen: NDArray[np.int64]) -> None:
    """Store `rows[chosen]` without making a copy of them."""
    with publishing(path) as draft:
        shape = len(chosen), rows.shape[1]
        array = zarr.create_array(draft, shape=shape, chunks=shape, dtype="uint8", compressors=None)
        (draft / _CHUNK).parent.mkdir(parents=True)
        digest, step = 0, max(1, _BLOCK_BYTES // shape[1])
        with (draft / _CHUNK).open("wb") as stream:
            for start in range(0, len(chosen), step):
                block = rows[chosen[start : start + step]].tobytes()
                stream.write(block)
                digest = google_crc32c.extend(digest, block)
        array.attrs["crc32c"] = digest


def map_rows(path: Path) -> NDArray[np.uint8]:
    with reading(path):
        array = zarr.open_array(path, mode="r")
        # Copy-on-write only so that torch accepts the rows; nothing writes to them.
        rows = np.asarray(np.memmap(path / _CHUNK, np.uint8, "c", shape=array.shape))
        if checksum(rows) != array.attrs["crc32c"]:
            raise ValueError("the rows fail their checksum")
        return rows
