import io
import struct

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from reading import BITS, hdf5, load, npy, npz, state_rows

from ptt_dist.data.alphabet import BINARY, PROTEIN, RNA
from ptt_dist.data.read import load_table
from ptt_dist.errors import InputError

BYTE = np.array([[1, 0, 0, 0, 0, 0, 1, 1], [0, 1, 0, 0, 0, 0, 0, 0]], np.uint8)


@given(st.data(), st.sampled_from(["u1", ">i4", "i8", "f2", "f8", "?"]), st.sampled_from("CF"))
def test_arrays_are_reread(data, dtype, order):
    alphabet = None if dtype == "?" else data.draw(st.sampled_from([None, PROTEIN, RNA]))
    rows = data.draw(state_rows(alphabet or BINARY))
    spins = alphabet is None and dtype not in ("u1", "?") and data.draw(st.booleans())
    array = (2 * rows - 1 if spins else rows).astype(dtype, order=order)
    files = npy(array), npz(x=array, labels=array[0]), hdf5(samples=array, other=BITS)
    for table in (load_table(array, alphabet), *(load(file, (alphabet, None)) for file in files)):
        assert table.alphabet == (alphabet or BINARY)
        assert table.rows.flags.writeable
        np.testing.assert_array_equal(table.rows, rows)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_read_with_its_alphabet(tmp_path, version):
    group = zarr.open_group(tmp_path, zarr_format=version)
    group.create_array("a/rows", data=BITS * 4, chunks=(1, 2), attributes={"alphabet": "-ACGU"})
    for path in (tmp_path, tmp_path / "a" / "rows"):
        table = load_table(path)
        assert (table.format, table.alphabet) == ("Zarr", RNA)
        np.testing.assert_array_equal(table.rows, BITS * 4)
    (tmp_path / "a" / "rows" / ("0.0" if version == 2 else "c/0/0")).write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged Zarr"):
        load_table(tmp_path)


def test_one_of_several_arrays_must_be_chosen(tmp_path):
    both = npz(train=BITS, test=1 - BITS)
    with pytest.raises(InputError, match=r"'train' \(2, 3\), 'test'.*--array"):
        load(both)
    with pytest.raises(InputError, match="no array 'tset'"):
        load(both, array_name="tset")
    np.testing.assert_array_equal(load(both, array_name="test").rows, 1 - BITS)
    (path := tmp_path / "both.npz").write_bytes(both)
    np.testing.assert_array_equal(load_table(f"{path}:test").rows, 1 - BITS)


@pytest.mark.parametrize(
    ("coding", "array"), [("packed", np.packbits(BYTE, axis=1)), ("grey", BYTE + 127)]
)
def test_bytes_are_read_only_as_the_user_says(coding, array):
    with pytest.raises(InputError, match=f"--coding {coding}"):
        load(npy(array))
    table = load(npz(train=array), coding=coding, array_name="train")
    np.testing.assert_array_equal(table.rows, BYTE)
    assert table.notes
    # The saved options must not spoil a plain file that is scored later.
    table = load(npz(other=BYTE), run=(BINARY, 8), coding=coding, array_name="train")
    np.testing.assert_array_equal(table.rows, BYTE)


def test_idx_images_are_cut_at_128():
    table = load(struct.pack(">4I", 2051, 2, 2, 4) + (BYTE + 127).tobytes())
    np.testing.assert_array_equal(table.rows, BYTE)
    assert "128 or more" in table.notes[0]


def test_an_hdf5_file_cannot_promise_more_than_it_holds():
    with h5py.File(file := io.BytesIO(), "w") as root:
        root.create_dataset("samples", (50_000, 50_000), "u1", chunks=True)
    with pytest.raises(InputError, match="500 times its size"):
        load(file.getvalue())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (npy(BITS)[:-1], "truncated"),
        (npy(BITS)[:30], "header"),
        (npy(BITS) * 2, "one array per file"),
        (npy(BITS[0]), "two dimensions"),
        (npy(BITS[:0]), "is empty"),
        (npy(BITS.astype(object)), "type object"),
        (npz(x=BITS.astype(object)), "type object"),
        (npz(x=BITS[0], y=BITS[0]), "no array of numbers with two"),
        (hdf5(x=BITS / 2), "row 1, column 2: 0.5"),
        (hdf5(x=BITS)[:-9], "truncated or damaged HDF5"),
        (npy(np.asfortranarray([[0, 1, np.nan], [1, 0, 0]])), "row 1, column 3: nan"),
        (npy(np.array([[0, 256]])), "column 2: 256"),
        (npy(np.array([[1, 0, -1]])), "column 3: -1 mixes"),
        (npy(np.array([[1, -1, 0]])), "column 3: 0 mixes"),
        (struct.pack(">2I", 2049, 2) + b"\0\1", "idx file of labels"),
        (struct.pack(">4I", 2051, 2, 2, 2) + bytes(7), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_are_explained(content, words):
    with pytest.raises(InputError, match=f"sample.*{words}"):
        load(content)
