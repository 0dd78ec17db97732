"""A record is a nested dict of arrays and JSON values, kept as one checksummed Zarr group."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec

from ptt_dist.errors import DamagedRun, PttError
from ptt_dist.storage.files import publishing

Record = dict[str, Any]
CODECS = (BloscCodec(cname="lz4", clevel=1, shuffle="bitshuffle"), Crc32cCodec())
_CHUNK_BYTES = 1 << 26


def checksum(array: NDArray[Any]) -> int:
    """Of the content. Zarr's own check passes a chunk that is missing or in the wrong place."""
    flat, digest = np.ascontiguousarray(array).reshape(-1).view(np.uint8), 0
    for start in range(0, len(flat), 1 << 22):
        digest = google_crc32c.extend(digest, flat[start : start + (1 << 22)].tobytes())
    return int(digest)


def _json_checksum(content: Record) -> int:
    return int(google_crc32c.value(json.dumps(content, sort_keys=True).encode()))


def sealed(content: Record) -> Record:
    """With a checksum, since a changed digit is still valid JSON."""
    return {**content, "$crc32c": _json_checksum(content)}


def unsealed(stored: Record) -> Record:
    content = {key: value for key, value in stored.items() if key != "$crc32c"}
    if stored.get("$crc32c") != _json_checksum(content):
        raise ValueError("its JSON fails its checksum")
    return content


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report anything that Zarr and its codecs raise on a damaged file as damage."""
    try:
        yield
    except (PttError, MemoryError):
        raise
    except Exception as error:
        raise DamagedRun(
            f"{path} is damaged or incomplete ({error}). "
            "Copy the run folder again from its source, or train into a new one."
        ) from None


def write_record(path: Path, record: Record) -> None:
    def stored(value: Any, name: str) -> Any:
        """The value as JSON, in which an array stands as its name and checksum."""
        if isinstance(value, dict):
            return {key: stored(item, f"{name}.{key}".lstrip(".")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [stored(item, f"{name}.{index}") for index, item in enumerate(value)]
        if not isinstance(value, np.ndarray):
            return value
        rows = max(1, min(len(value), _CHUNK_BYTES // max(1, value[:1].nbytes)))
        chunks = rows, *value.shape[1:]
        zarr.create_array(draft / name, data=value, chunks=chunks, compressors=CODECS)
        return {"$array": name, "crc32c": checksum(value)}

    with publishing(path) as draft:
        content = stored(record, "")
        zarr.open_group(draft, mode="a", attributes=sealed(content))


def read_record(path: Path, *keys: str) -> Record:
    """The whole record, or only its entries `keys`."""

    def loaded(value: Any) -> Any:
        if isinstance(value, list):
            return [loaded(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "$array" not in value:
            return {key: loaded(item) for key, item in value.items()}
        array = np.asarray(zarr.open_array(path / value["$array"], mode="r")[...])
        if checksum(array) != value["crc32c"]:
            raise ValueError(f"the array {value['$array']} fails its checksum")
        return array

    with reading(path):
        content = unsealed(zarr.open_group(path, mode="r").attrs.asdict())
        return {key: loaded(content[key]) for key in keys or content}
