"""`.npz`, HDF5 and Zarr: named arrays, of which one is the data."""

import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ptt_dist.data import limits
from ptt_dist.data.alphabet import Alphabet
from ptt_dist.data.formats.arrays import Layout, npy_layout, read_blocks, read_npy
from ptt_dist.data.formats.request import Request
from ptt_dist.data.stream import Stream, refusing_damage
from ptt_dist.data.table import BLOCK_CELLS, Table
from ptt_dist.errors import InputError

HDF5 = re.compile(rb"(?s)(.{512})?\x89HDF")
_RBMS_DATA, _RBMS_WEIGHTS = "samples", "weights"
_MOST_LISTED = 8


def read_npz(stream: Stream, request: Request) -> Table:
    with stream.whole() as file, refusing_damage(stream.name, "npz"):
        archive = zipfile.ZipFile(file)
        layouts = {}
        for member in archive.namelist():
            if member.endswith(".npy") and not member.startswith("__MACOSX"):
                with archive.open(member) as opened:
                    layouts[member.removesuffix(".npy")] = npy_layout(stream.name, opened)
        key = _choose(stream.name, layouts, request)
        with archive.open(f"{key}.npy") as opened:
            table = read_npy(Stream(opened, stream.name, stream, "npz"), request)
    return _noted(replace(table, format="npz"), key, layouts)


@contextmanager
def _datasets(stream: Stream) -> Iterator[dict[str, Any]]:
    import h5py

    with stream.whole() as file, refusing_damage(stream.name, "HDF5"), h5py.File(file) as root:
        found: dict[str, Any] = {}
        root.visititems(found.__setitem__)
        yield {key: node for key, node in found.items() if isinstance(node, h5py.Dataset)}


def _readable(stream: Stream, key: str, dataset: Any) -> Any:
    if dataset.external or dataset.is_virtual:
        raise InputError(
            f"{stream.name}: the values of {key!r} are kept in other files. "
            "Save them in the file itself."
        )
    limits.check_expansion(stream.name, stream.stored, dataset.nbytes)
    return dataset


def read_hdf5(stream: Stream, request: Request) -> Table:
    with _datasets(stream) as found:
        layouts = {key: Layout(node.shape or (), node.dtype) for key, node in found.items()}
        key = _choose(stream.name, layouts, request)
        blocks = _blocks(_readable(stream, key, found[key]))
        table = read_blocks(stream.name, "HDF5", layouts[key], blocks, request)
    weights = layouts.get(_RBMS_WEIGHTS)
    if weights and weights.shape == (len(table.rows),) and not request.for_run:
        del layouts[_RBMS_WEIGHTS]
        note = f"its array {_RBMS_WEIGHTS!r} counts if this file is given to --weights"
        table = replace(table, notes=(*table.notes, note), offers_weights=True)
    return _noted(table, key, layouts)


def hdf5_weights(stream: Stream) -> np.ndarray:
    """The row weights that a data set of rbms may hold."""
    with _datasets(stream) as found:
        if _RBMS_WEIGHTS not in found:
            raise InputError(
                f"{stream.name} has no array {_RBMS_WEIGHTS!r}. Save one number per row under "
                "that name, or give another --weights."
            )
        return np.asarray(_readable(stream, _RBMS_WEIGHTS, found[_RBMS_WEIGHTS])[()])


def read_zarr(name: str, folder: Path, request: Request) -> Table:
    if not any((folder / file).is_file() for file in ("zarr.json", ".zarray", ".zgroup")):
        raise InputError(f"{name} is a directory, and not a Zarr. Name the data file inside it.")
    import zarr

    with refusing_damage(name, "Zarr"):
        root = zarr.open(zarr.storage.LocalStore(folder, read_only=True), mode="r")
        nodes = root.members(max_depth=None) if isinstance(root, zarr.Group) else (("", root),)
        arrays = {key: node for key, node in nodes if isinstance(node, zarr.Array)}
        layouts = {key: Layout(node.shape, node.dtype) for key, node in arrays.items()}
        key = _choose(name, layouts, request)
        array = arrays[key]
        if "'pickle'" in repr(array.metadata.to_dict()):  # That codec would run the file's code.
            raise InputError(f"{name} holds pickled objects. Save plain numbers instead.")
        limits.check_expansion(name, array.nbytes_stored(), array.nbytes)
        if isinstance(letters := array.attrs.get("alphabet"), str):  # As `sample` writes it.
            request = replace(request, alphabet=Alphabet(letters))
        table = read_blocks(name, "Zarr", layouts[key], _blocks(array), request)
    return _noted(table, key, layouts)


def _blocks(array: Any) -> Iterator[np.ndarray]:
    """Runs of whole chunks, so that none is unpacked twice."""
    chunk = array.chunks[0] if array.chunks else 1
    step = chunk * max(1, BLOCK_CELLS // (chunk * math.prod(array.shape[1:])))
    for start in range(0, array.shape[0], step):
        yield np.asarray(array[start : start + step])


def _choose(name: str, layouts: Mapping[str, Layout], request: Request) -> str:
    asked = request.own_array or request.options.array_name
    if asked is not None and asked.strip("/") in layouts:
        return asked.strip("/")
    fitting = [key for key, layout in layouts.items() if layout.fits(request)]
    if asked is not None and (request.own_array or not request.for_run):
        problem = f"has no array {asked!r}"
    elif _RBMS_DATA in layouts:
        return _RBMS_DATA
    elif len(fitting) == 1 or len(layouts) == 1:
        return (fitting or list(layouts))[0]
    elif fitting:
        problem = "has several arrays that could be the data"
    else:
        problem = "has no array of numbers with two dimensions"
    listed = [f"{key!r} {layouts[key].shape}" for key in (fitting or layouts)]
    remedy = "FILE:NAME" if request.for_run or request.own_array else "--array-name NAME"
    raise InputError(
        f"{name} {problem}. It holds {_some(listed) or 'nothing'}. "
        + (f"Choose one with {remedy}." if fitting else "Save the data as (rows, columns).")
    )


def _noted(table: Table, key: str, layouts: Mapping[str, Layout]) -> Table:
    if not (others := [repr(other) for other in layouts if other != key]):
        return table
    return replace(table, notes=(f"array {key!r} read; not used: {_some(others)}", *table.notes))


def _some(items: list[str]) -> str:
    return ", ".join(items[:_MOST_LISTED] + ["..."] * (len(items) > _MOST_LISTED))
