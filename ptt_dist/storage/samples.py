"""Streams samples to a file whose name says its format. It appears whole or not at all."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from ptt_dist.errors import InputError
from ptt_dist.storage.files import new_file, publishing, writing
from ptt_dist.storage.outputs import new_table

Sink = Callable[[NDArray[np.uint8]], None]
_Writer = Callable[[NDArray[np.uint8], int], None]  # Also told how many rows came before.
FASTA = (".fasta", ".fa", ".faa", ".fna", ".fas", ".afa")
_ZARR_ROWS = 8192


def _encoded(rows: NDArray[np.uint8], letters: str, suffix: str, done: int) -> bytes:
    if suffix == ".npy":
        return rows.tobytes()
    text = np.frombuffer(letters.encode(), np.uint8)[rows]
    if suffix in FASTA:
        return b"".join(
            b">sample_%d\n%s\n" % (n, row.tobytes()) for n, row in enumerate(text, done + 1)
        )
    if letters == "01":
        text = np.stack([text, np.full_like(text, ord(" "))], 2).reshape(len(rows), -1)[:, :-1]
    return np.pad(text, ((0, 0), (0, 1)), constant_values=ord("\n")).tobytes()


def _is_array(path: Path) -> bool:
    try:
        return bool(json.loads((path / "zarr.json").read_bytes())["node_type"] == "array")
    except (OSError, ValueError, KeyError, TypeError):
        return False


@contextmanager
def _zarr_writer(
    path: Path, count: int, sites: int, notes: dict[str, Any], force: bool
) -> Iterator[_Writer]:
    if path.exists() and not (force and _is_array(path)):
        raise InputError(f"{path} already exists. Choose another name; --force replaces an array.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot create {path}: its folder does not exist. Choose one that does.")
    with publishing(path) as draft:
        array = zarr.create_array(
            draft,
            shape=(count, sites),
            chunks=(min(count, _ZARR_ROWS), sites),
            dtype="uint8",
            fill_value=255,
            attributes=notes,
        )

        def write(rows: NDArray[np.uint8], done: int) -> None:
            array[done : done + len(rows)] = rows

        yield write


@contextmanager
def _table_writer(path: Path, sites: Iterable[str], force: bool) -> Iterator[_Writer]:
    with new_table(path, ["name", *sites], force) as add:
        yield lambda rows, done: add(
            [f"sample_{n}", *row.tolist()] for n, row in enumerate(rows, done + 1)
        )


@contextmanager
def _stream_writer(
    path: Path, suffix: str, shape: tuple[int, int], letters: str, force: bool
) -> Iterator[_Writer]:
    with new_file(path, force) as stream:
        if suffix == ".npy":
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)

        def write(rows: NDArray[np.uint8], done: int) -> None:
            stream.write(_encoded(rows, letters, suffix, done))

        yield write


@contextmanager
def sample_sink(
    path: Path, count: int, sites: int, letters: str, site_names: Iterable[str] | None, force: bool
) -> Iterator[Sink]:
    """Yield a function that takes the `count` rows, block by block. Zarr and tables keep names."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if name.endswith(".zarr"):
        notes = {"alphabet": letters, **({"site_names": list(site_names)} if site_names else {})}
        opening = _zarr_writer(path, count, sites, notes, force)
    elif suffix in (".tsv", ".csv") and letters == "01":
        opening = _table_writer(path, site_names or map(str, range(1, sites + 1)), force)
    elif suffix in (*FASTA, ".txt", ".npy"):
        opening = _stream_writer(path, suffix, (count, sites), letters, force)
    else:
        raise InputError(
            f"Cannot tell a format from the name {path}. "
            "End it in .fasta, .txt or .npy, perhaps followed by .gz, or in .zarr. "
            "Binary rows also go to .tsv or .csv."
        )
    with opening as write:
        done = 0

        def sink(rows: NDArray[np.uint8]) -> None:
            nonlocal done
            with writing(path):
                write(rows, done)
            done += len(rows)

        yield sink
