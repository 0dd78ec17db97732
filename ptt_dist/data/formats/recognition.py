"""Recognise a file by its content, and refuse by name what cannot be read."""

import re
from collections.abc import Callable

from ptt_dist.data.formats.arrays import read_npy
from ptt_dist.data.formats.fasta import read_fasta
from ptt_dist.data.formats.request import Request
from ptt_dist.data.formats.text import read_text
from ptt_dist.data.stream import Stream
from ptt_dist.data.table import Table
from ptt_dist.errors import InputError

# A reader takes the expected alphabet, if any, to settle what its format leaves open.
Reader = Callable[[Stream, Request], Table]

_UNPACK = "Unpack it first; only one layer of gzip is read directly."
_TO_FASTA = "Convert it to aligned FASTA without insert columns."
_TO_MATRIX = "Save the rows as 0/1 text or with numpy.save."
_TO_EITHER = "Give aligned FASTA, 0/1 text or a .npy file."
_TAKE_OUT = "Take the data out, as aligned FASTA, 0/1 text or a .npy file."

# (pattern at the start, what it means, remedy)
_OTHER_CONTAINERS = (
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive (or .npz, .xlsx, .pt)", _TAKE_OUT),
    (rb"BZh[1-9]", "a bzip2 file", _UNPACK),
    (rb"\xfd7zXZ", "an xz file", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", _UNPACK),
    (rb"\x1f\x8b", "a file gzipped twice", _UNPACK),
    (rb"(?s).{257}ustar(\x00|  \x00)", "a tar archive", _UNPACK),
    (rb"\x89HDF", "an HDF5 file", _TO_MATRIX),
    (rb"\x80[\x02-\x05]", "a Python pickle", _TO_MATRIX),
)
_OTHER_TEXTS = (
    (rb"# *STOCKHOLM", "a Stockholm alignment", _TO_FASTA),
    (rb"CLUSTAL|MUSCLE", "a Clustal alignment", _TO_FASTA),
    (rb"#NEXUS", "a NEXUS file", _TO_FASTA),
    (rb"##fileformat=VCF|#CHROM", "a VCF file", "Save its haplotypes as 0/1 text, one per line."),
    (rb"(?s)[^>].*\x00|\x00", "a binary file of unknown format", _TO_EITHER),
)


def choose_reader(stream: Stream) -> Reader:
    if stream.head.startswith(b"\x93NUMPY"):
        return read_npy
    text = stream.head_text().lstrip()
    if text.startswith(b"#") and b"\n>" in text:
        return read_fasta
    for start, signatures in ((stream.head, _OTHER_CONTAINERS), (text, _OTHER_TEXTS)):
        for pattern, kind, remedy in signatures:
            if re.match(pattern, start):
                raise InputError(f"{stream.name} is {kind}, which is not supported. {remedy}")
    return read_fasta if re.search(rb"(?m)^[ \t]*>", text) else read_text
