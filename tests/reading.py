"""Small files of each format, and a way to read them."""

import gzip
import io
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from hypothesis import strategies as st

from ptt_dist.data.options import ReadOptions
from ptt_dist.data.read import load_table

BITS = np.array([[0, 1, 1], [1, 0, 0]], dtype=np.uint8)
FASTA = b">a\nMKWLE-DF\n>b\nMRWIEGDF\n"
STOCKHOLM = b"""# STOCKHOLM 1.0
#=GF ID toy
a/5-13    MKWLy.E
#=GR a/5-13 PP 99999.9
b         MRWIakE
#=GC RF   xxxx..x

a/5-13    -DF
b         GDF
#=GC RF   xxx
//
"""
CLUSTAL = b"""CLUSTAL O(1.2.4) multiple sequence alignment

a      MKWLE 5
b      MRWIE 5
       *:*:*

a      -DF 7
b      GDF 8
        **
"""


def load(content, run=(None, None), site_names=None, **options):
    """Read bytes through a file whose name gives no hint. `run` is an alphabet and its columns."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "sample").write_bytes(content)
        return load_table(path, *run, ReadOptions(**options), site_names)


def spelled(table):
    return [table.alphabet.decode(row) for row in table.rows]


def _written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(array):
    return _written(lambda file: np.save(file, array))


def npz(**arrays):
    return _written(lambda file: np.savez_compressed(file, **arrays))


def hdf5(**arrays):
    def write(file):
        with h5py.File(file, "w") as root:
            root.update(arrays)

    return _written(write)


def zipped(content, **others):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, member in {"data": content, **others}.items():
                archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)

    return _written(write)


def vcf(*records, positions=None):
    """From the calls of each record, with spaces between. A 2 among them adds an ALT allele."""
    samples = " ".join(f"s{i + 1}" for i in range(len(records[0].split())))
    lines = ["##fileformat=VCFv4.2", f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {samples}"]
    for position, calls in zip(positions or range(100, 9999, 100), records, strict=False):
        lines.append(f"7 {position} . A {'C,T' if '2' in calls else 'C'} . PASS . GT {calls}")
    return "".join(line.replace(" ", "\t") + "\n" for line in lines).encode()


@st.composite
def state_rows(draw, alphabet):
    """Random rows, the first of which has every letter, so that the alphabet is beyond doubt."""
    shape = draw(st.integers(1, 6)), alphabet.states + draw(st.integers(0, 9))
    rows = np.random.default_rng(draw(st.integers(0, 999))).integers(alphabet.states, size=shape)
    rows[0, : alphabet.states] = np.arange(alphabet.states)
    return rows


@st.composite
def saved(draw, lines):
    """Text as one of several editors and systems would save it."""
    end = draw(st.sampled_from(["\n", "\r\n", "\r", " \n", "\n\n"]))
    text = draw(st.sampled_from(["", end])) + end.join(lines) + draw(st.sampled_from(["", end]))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return gzip.compress(content) if draw(st.booleans()) else content
